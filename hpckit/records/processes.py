"""A process of a run, as the rank wrapper and the probe describe it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hpckit.model.finding import Evidence
from hpckit.store.files import Record
from hpckit.store.run_directory import WrapperFiles

VERSION_NAMES = {"python": "Python", "torch": "torch", "cuda": "CUDA", "nccl": "NCCL", "driver": "driver"}
LIBRARY_NAMES = {"mpi4py": "mpi4py", "horovod": "Horovod"}


@dataclass(frozen=True)
class Interpreter:
    """One Python process under a wrapper."""

    events_file: Path
    events: list[Record]
    is_torn: bool = False

    @cached_property
    def _last_of_kind(self) -> dict[object, Record]:
        last = {event.get("event"): event for event in self.events}
        execs = [event for event in self.events if event.get("event") in ("exec", "exec_failed")]
        if execs and execs[-1]["event"] == "exec":  # it ended by becoming another program
            last.setdefault("exit", execs[-1])
        return last

    def last(self, kind: str) -> Record:
        return self._last_of_kind.get(kind, {})

    @property
    def metrics_file(self) -> Path:
        return WrapperFiles.metrics_beside(self.events_file)

    @property
    def steps_flushed(self) -> int:
        """How many steps its metrics file has at least."""
        sure = self.last("exit") and not self.last("probe_error")
        return max(self.last(kind).get("step", 0) for kind in ("exit", "weights", "batch")) if sure else 0

    @property
    def world(self) -> Record:
        """What the library that the program communicates through says. torch.distributed goes before MPI."""
        mpi = self.last("mpi")
        unused = mpi.get("imported_by") and mpi.get("world_size") == 1
        return self.last("group") or ({} if unused else mpi)

    @property
    def works(self) -> bool:
        return bool(self.world or self.last("training"))

    @property
    def leads(self) -> bool:
        """False for a helper that another Python started."""
        return self.works or not self.last("process").get("nested")


@dataclass(frozen=True)
class Process:
    """A rank, or (`is_rank` false) the program that started some. None is "not known"."""

    attempt: int
    host: str
    log: Path
    record: Path
    rank: int | None = None
    world_size: int | None = None
    local_rank: int | None = None
    node_rank: int | None = None
    pid: int | None = None
    devices: str | None = None
    cpus: str | None = None
    mpi_launcher: str | None = None  # who stood ready to tell an MPI library about its world
    started: float | None = None
    ended: float | None = None
    exit_code: int | None = None
    terminated: bool = False  # told to stop from outside
    aborted: str | None = None  # the message with which it had MPI end the job
    is_rank: bool = True
    owns_log: bool = True
    record_is_torn: bool = False
    interpreters: list[Interpreter] = field(default_factory=list)  # one after another, as in `a.py && b.py`

    def last(self, kind: str) -> Record:
        """The last probe event of a kind, or an empty one."""
        return next(filter(None, (interpreter.last(kind) for interpreter in reversed(self.interpreters))), {})

    def events(self, kind: str, last_program: bool = False) -> list[Record]:
        """`last_program` keeps to the last interpreter that has any, since each counts its steps from 1."""
        found = [[event for event in each.events if event.get("event") == kind] for each in self.interpreters]
        return next(filter(None, reversed(found)), []) if last_program else [event for each in found for event in each]

    def evidence(self, text: str) -> Evidence:
        """Something that this process's records say."""
        file = self.interpreters[-1].events_file if self.interpreters else self.record
        return Evidence(str(file), None, f"{self.name}: {text}")

    @property
    def versions(self) -> dict[str, str | None]:
        said = {**self.last("environment"), **self.last("versions")}
        return {name: said[name] for name in VERSION_NAMES if name in said}

    @property
    def peak_gpu_memory_bytes(self) -> int | None:
        return max((event["peak_bytes"] for event in self.events("gpu_memory")), default=None)

    @property
    def name(self) -> str:
        return f"{'the program' if self.rank is None else f'rank {self.rank}'} on {self.host}"

    @property
    def world(self) -> Record:
        return self.last("group") or next(filter(None, (each.world for each in reversed(self.interpreters))), {})

    @property
    def library(self) -> str:
        return LIBRARY_NAMES.get(self.world.get("library", ""), "torch.distributed")

    @property
    def library_rank(self) -> int | None:
        return self.world.get("rank")

    @property
    def library_world_size(self) -> int | None:
        return self.world.get("world_size")

    @property
    def backend(self) -> str | None:
        return self.world.get("backend")

    @property
    def trained(self) -> bool:
        return bool(self.last("training"))

    @property
    def exception(self) -> Record:
        """The exception that ended its last interpreter. What befalls a helper is for the program to deal with."""
        last = self.interpreters[-1] if self.interpreters else None
        raised = last.last("exception") if last and (last.leads or not self.owns_log) else {}
        return {} if raised.get("own_hook") and self.exit_code == 0 else raised  # its excepthook called that a success


def rank_numbers(processes: list[Process]) -> list[int]:
    return sorted({process.rank for process in processes if process.rank is not None})
