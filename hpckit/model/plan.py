"""The plan: a job on a site, with nothing left to decide."""

import re
from collections.abc import Callable, Collection
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from hpckit.model.job import Expectation
from hpckit.model.limits import LARGEST_NUMBER, MAX_RANKS
from hpckit.model.schedulers import SCHEDULERS, SchedulerName

PLACEHOLDER = re.compile(r"\{\{(?!\{)(.{0,300}?)\}\}")
TASK_FOR_EACH_RANK = ("srun", "mpiexec")
_FREE_TEXT = {
    *("command", "python", "setup", "env", "params", "shell_values", "point_variables", "container", "mpiexec"),
    *("sbatch", "srun", "before_modules", "modules", "site_setup", "site_env", "fabric_env"),
}


def warning_s(time_s: int) -> int:
    """How long before its time limit a job is warned."""
    return min(time_s // 4, 120)


class ContainerPlan(BaseModel):
    """Each word is shell text."""

    model_config = ConfigDict(defer_build=True)

    runtime: str
    arguments: list[str]  # of the runtime; for Pyxis, of srun
    entry: list[str]
    env: dict[str, str]  # set again inside, where the image may have overwritten it


class Plan(BaseModel):
    """Stored as plan.json. A field added later needs a default, or older runs would no longer open."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    site: str
    scheduler: SchedulerName
    launcher: str
    run_dir: str
    workdir: str
    job_dir: str

    nodes: int
    ranks_per_node: int
    gpus_per_rank: int
    gpu_bind: bool
    cpus_per_rank: int
    threads_per_rank: int
    time_s: int  # 0 is no limit
    data_parallel: int | None  # None where the job does not say
    grad_accum: int
    batch_per_rank: int | None

    sbatch: dict[str, str] = {}
    srun: dict[str, str] = {}
    modules: list[str] = []
    # These five are shell text, with every value already quoted.
    site_setup: list[str] = []
    site_env: dict[str, str] = {}
    setup: list[str] = []
    env: dict[str, str] = {}
    command: str = ""
    shell_values: dict[str, str] = {}  # variables through which awkward parameter values reach that text
    python: str | None = None  # the interpreter that the command starts, if it plainly starts one

    params: dict[str, str] = {}
    expect: dict[str, Expectation]
    probe: bool
    poll_interval_s: Annotated[float, Field(ge=0.1, allow_inf_nan=False)]
    stages: list[list[int]] = []
    skip_checks: list[str] = []
    hang_after_s: int = 0  # 0 is never
    on_hang: str = "report"
    here: bool = False  # in the allocation that it was started from
    before_modules: list[str] = []
    fabric: str | None = None
    fabric_env: dict[str, str] = {}
    mpiexec: list[str] = []  # shell words
    mpi_flavour: str | None = None  # None is found out on the node
    container: ContainerPlan | None = None
    share: str = "none"
    max_requeues: int = 0
    may_requeue: bool = True  # else a new job continues the run
    point_variables: dict[str, str] | None = None  # in a sweep: each point sets these, to the value of that name

    @model_validator(mode="after")
    def _is_within_limits(self) -> "Plan":
        """A plan.json may be anyone's."""
        counts = (self.nodes, self.ranks_per_node, self.world_size, self.data_parallel or 1)
        amounts = (self.gpus_per_rank, self.cpus_per_rank, self.threads_per_rank, self.time_s, self.hang_after_s)
        if not (all(0 < n <= MAX_RANKS for n in counts) and all(0 <= n <= LARGEST_NUMBER for n in amounts)):
            raise ValueError("a size is out of range")
        return self

    def to_record(self) -> dict[str, Any]:
        expect = {name: bounds.model_dump(exclude_none=True) for name, bounds in self.expect.items()}
        return {**self.model_dump(exclude={"expect"}), "expect": expect}

    def to_shared_record(self) -> dict[str, Any]:
        """The layout and the expectations, without any text of the job or the profile that could hold a secret."""
        changed = self.model_dump(exclude_defaults=True, exclude=_FREE_TEXT)
        return {name: value for name, value in self.to_record().items() if name in changed}

    def fill(self, text: str, keep: Collection[str] = (), convert: Callable[[str], str] = str) -> str:
        """Put the parameters' and the plan's values into `command`, a `setup` line or an `env` value, for reading."""
        swept = {variable: self.params.get(of, self.run_dir) for variable, of in (self.point_variables or {}).items()}
        for variable, value in (self.shell_values | swept).items():
            text = text.replace(f'"${{{variable}}}"', convert(value)).replace(f"${{{variable}}}", convert(value))
        for name in keep:
            text = text.replace(getattr(self, name), "{{" + name + "}}")
        return text

    @property
    def one_machine(self) -> bool:
        """Whether all of the job's nodes are the machine that it was started on."""
        return SCHEDULERS[self.scheduler].one_machine

    @property
    def world_size(self) -> int:
        return self.nodes * self.ranks_per_node

    @property
    def wrappers(self) -> int:
        """How often the rank wrapper starts in an attempt."""
        return self.nodes if self.launcher == "per-node" else self.world_size

    @property
    def tasks_per_node(self) -> int:
        """Processes that the scheduler starts; under torchrun and per-node, one that starts the ranks."""
        return self.ranks_per_node if self.launcher in TASK_FOR_EACH_RANK else 1

    @property
    def gpus_per_task(self) -> int:
        return self.gpus_per_rank * self.ranks_per_node // self.tasks_per_node
