"""The job file: what to run, and on how much."""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, FiniteFloat, field_validator, model_validator

from hpckit.model.container import ContainerOrImage
from hpckit.model.documents import Document
from hpckit.model.schema import (
    AnyCase,
    Count,
    CountOrZero,
    GpuBind,
    Launcher,
    Line,
    Megabytes,
    Options,
    ParameterName,
    RankCount,
    Seconds,
    Section,
    Share,
    Text,
    Texts,
    VariableName,
    Words,
    validate,
)

# sbatch options that the plan sets, and the job key to use instead.
KEY_FOR_SBATCH_OPTION = {
    "job-name": "name",
    "nodes": "nodes",
    "ntasks": "ranks",
    "ntasks-per-node": "ranks_per_node",
    "tasks-per-node": "ranks_per_node",
    "ntasks-per-gpu": "ranks_per_node",
    "cpus-per-task": "cpus_per_rank",
    "cpus-per-gpu": "cpus_per_rank",
    "gpus": "gpus_per_rank",
    "gpus-per-node": "gpus_per_rank",
    "gpus-per-task": "gpus_per_rank",
    "gpus-per-socket": "gpus_per_rank",
    "gpu-bind": "gpu_bind",
    "mem": "memory",
    "time": "time",
    "chdir": "workdir",
}
_KEY_HINTS = {
    **{option: f"Did you mean '{key}'?" for option, key in KEY_FOR_SBATCH_OPTION.items()},
    **{
        option: f"It is an sbatch option: write `sbatch: {{{option}: ...}}`, or `--set sbatch.{option}=...`."
        for option in ("partition", "account", "qos", "constraint", "reservation", "exclusive", "exclude")
    },
    "mpi": "It is an srun option: write `srun: {mpi: ...}`, or `--set srun.mpi=...`.",
    "site": "The site is chosen at submission, with --site.",
}


def _number_or_percent(value: Any) -> Any:
    if isinstance(value, str) and value.strip().endswith("%"):
        try:
            return float(value.strip()[:-1]) / 100
        except ValueError:
            return value
    return value


def _comma_separated(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _grid_or_points(value: Any) -> Any:
    if not value or not isinstance(value, dict | list):
        raise ValueError("must be a grid like {params.lr: [0.1, 0.01]}, or a list of points like [{params.lr: 0.1}].")
    return value


CheckId = Annotated[
    Literal[
        "records",
        "code-changed",
        "mpi-launcher-mismatch",
        "world-size",
        "hang",
        "stages",
        "environment",
        "frozen-weights",
        "replicas",
        "sharding",
        "placement",
        "backend",
        "nccl-socket-fallback",
        "straggler",
        "restart",
        "loss-curve",
        "throughput",
        "expectation",
    ],
    AnyCase,
]
Bound = Annotated[FiniteFloat, BeforeValidator(_number_or_percent)]


class Expectation(Section):
    """Bounds on the final value of one metric."""

    min: Bound | None = None
    max: Bound | None = None
    value: Bound | None = None
    within: str | None = None

    @model_validator(mode="after")
    def _is_a_range(self) -> "Expectation":
        if (self.value is None) != (self.within is None):
            raise ValueError("`value` and `within` go together, like {value: 5200, within: 10%}.")
        low, high = self.bounds()
        if (low, high) == (-math.inf, math.inf):
            raise ValueError("give `min`, `max`, or `value` with `within`.")
        if low > high:
            raise ValueError(f"no value is both at least {low:g} and at most {high:g}.")
        return self

    def bounds(self) -> tuple[float, float]:
        low = -math.inf if self.min is None else self.min
        high = math.inf if self.max is None else self.max
        if self.value is None or self.within is None:
            return low, high
        try:
            margin = float(_number_or_percent(self.within)) * (abs(self.value) if "%" in self.within else 1)
        except ValueError:
            margin = math.nan
        if not 0 <= margin < math.inf:
            raise ValueError(f"`within` must be a distance like 0.5 or a share like 10%, not '{self.within}'.")
        return max(low, self.value - margin), min(high, self.value + margin)


class Job(Section):
    """A key that is None is left to the site. docs/job-file.md describes each."""

    name: Line | None = None
    command: Text
    nodes: RankCount | None = None
    ranks: RankCount | None = None
    ranks_per_node: RankCount | None = None
    gpus_per_rank: CountOrZero | None = None
    gpu_type: Line | None = None
    gpu_bind: GpuBind | None = None
    cpus_per_rank: Count | None = None
    memory: Megabytes | None = None
    time: Seconds | None = None
    launcher: Launcher | None = None
    workdir: Text | None = None
    global_batch: Count | None = None
    data_parallel: RankCount | None = None
    grad_accum: Count = 1
    params: dict[ParameterName, Text] = {}
    setup: Texts = []
    env: dict[VariableName, Text] = {}
    sbatch: Options = {}
    srun: Options = {}
    mpiexec: Words = []
    container: ContainerOrImage | None = None
    probe: bool = True
    expect: dict[Line, Expectation] = {}
    skip_checks: Annotated[list[CheckId], BeforeValidator(_comma_separated)] = []
    stages: list[Annotated[list[int], BeforeValidator(_comma_separated)]] | None = None
    hang_after: Seconds | None = None
    on_hang: Annotated[Literal["report", "cancel", "requeue"], AnyCase] = "report"
    max_requeues: CountOrZero | None = None
    snapshot: bool = False
    share: Share | None = None
    sweep: Annotated[Any, BeforeValidator(_grid_or_points)] = None
    max_parallel: Count | None = None

    @model_validator(mode="after")
    def _knows_when_it_hangs(self) -> "Job":
        if self.on_hang != "report" and not self.hang_after:
            raise ValueError("on_hang needs hang_after, such as `hang_after: 10m`.")
        if self.on_hang == "requeue" and not self.max_requeues:
            raise ValueError("`on_hang: requeue` needs max_requeues, such as `max_requeues: 3`.")
        return self

    @field_validator("command")
    @classmethod
    def _runs_something(cls, command: str) -> str:
        if not command.strip():
            raise ValueError("is empty. Write what each rank runs, like `python train.py`.")
        return command


def validate_job(document: Document) -> Job:
    params = document.data.get("params")
    hints = {
        name.replace("_", "-"): f"Did you mean 'params.{name}'?"
        for name in (params if isinstance(params, dict) else ())
    }
    job = validate(Job, document, _KEY_HINTS | hints)
    for name, expectation in job.expect.items():
        bounds = (expectation.min, expectation.max, expectation.value)
        if name.rpartition(".")[2] == "accuracy" and (
            percent := next((each for each in bounds if each and each > 1), None)
        ):
            raise document.error(("expect", name), f"accuracy is a fraction. Write {percent / 100:g} or {percent:g}%.")
    return job
