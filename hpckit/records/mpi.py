"""What a run says of MPI: the libraries of its programs, and a rank's call of MPI_Abort."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hpckit.store.files import read_bytes, read_tail

# Open MPI's come through its launcher, and MPICH's on the rank's own stream.
_OPEN_MPI_ABORT = re.compile(
    r"(?P<line>MPI_ABORT was invoked on rank (?P<rank>\d+) in communicator MPI_COMM_WORLD)"
    r"[\s\S]{0,200}?[Ee]rrorcode:? (?P<code>-?\d+)"
)
_MPICH_ABORT = re.compile(
    r"(?:Abort\((-?\d+)\) on node \d+|application called MPI_Abort\([^,]{1,40}, (-?\d+)\)).{0,200}"
)
_NOT_FINALIZED = re.compile(r"due to process rank (\d+) with PID[\s\S]{0,200}?exiting improperly")
_TAIL_BYTES = 16 * 1024

Family = Literal["Open MPI 4", "Open MPI 5", "MPICH", "Intel MPI", "Cray MPICH"]


@dataclass(frozen=True)
class Mpi:
    family: Family  # Open MPI 4 stands for the older ones too, and MPICH for MVAPICH and its other derivatives
    path: str
    has_pmix: bool
    has_slurm_pmi: bool

    @property
    def is_open_mpi(self) -> bool:
        return self.family.startswith("Open MPI")


def identify(libraries: Iterable[str]) -> Mpi | None:
    """Identify the MPI from the paths of a program's shared libraries."""
    paths = {path.rpartition("/")[2]: path for path in libraries}

    def find(pattern: str) -> str:
        return next((path for name, path in sorted(paths.items()) if re.match(pattern, name)), "")

    family: Family
    if path := find(r"libmpi_(cray|gnu|amd|aocc|nvidia|intel)"):
        family = "Cray MPICH"
    elif find("libopen-pal") and (path := find(r"libmpi(_ibm)?[.-]")):
        family = "Open MPI 4" if find("libopen-rte") else "Open MPI 5"
    elif path := find(r"libmpich\.so|libmpi\.so($|\.(0|12)\b)"):
        # Intel's file has no version beyond 12.0.0, and its wheel has no directory that names it.
        family = "Intel MPI" if re.search(r"intel|oneapi|/impi|libmpi\.so(\.12(\.0\.0)?)?$", path) else "MPICH"
    else:
        return None
    return Mpi(family, path, bool(find("libpmix")), bool(find(r"libpmi2?\.so")))


def linked_programs(record: Path) -> list[tuple[str, Mpi, bool]]:
    """List the compiled MPI programs under the wrapper with this record, each with whether it surely ran."""
    rows = [line.split("\t") for line in read_bytes(linkage_file(record)).decode(errors="replace").splitlines()]
    if any(row[-1] == "launcher" for row in rows):  # then that one started them, and not the job's
        return []
    libraries: dict[str, list[str]] = {}
    for program, library, _ in (row for row in rows if len(row) == 3):
        libraries.setdefault(program, []).append(library)
    ran = {row[0] for row in rows if row[-1] == "ran"}
    return [(program, mpi, program in ran) for program, paths in libraries.items() if (mpi := identify(paths))]


def linkage_file(record: Path) -> Path:
    return record.with_suffix(".linked.txt")


def aborts(batch_log: Path, rank_logs: dict[int, Path]) -> dict[int, tuple[int, str]]:
    """Find the exit code and the message of each rank that called MPI_Abort, which kills its wrapper too."""
    found: dict[int, tuple[int, str]] = {}
    for rank, log in [(None, batch_log), *rank_logs.items()]:
        text = _tail(log)
        found |= {int(each["rank"]): (int(each["code"]), each["line"]) for each in _OPEN_MPI_ABORT.finditer(text)}
        if rank is not None and (match := _MPICH_ABORT.search(text)):
            found[rank] = int(match[1] or match[2]), match[0]
    return {rank: (code & 255 or 1, line) for rank, (code, line) in found.items()}


def left_without_finalizing(batch_log: Path) -> int | None:
    match = _NOT_FINALIZED.search(_tail(batch_log))
    return int(match[1]) if match else None


def _tail(log: Path) -> str:
    return read_tail(log, _TAIL_BYTES).decode(errors="replace")
