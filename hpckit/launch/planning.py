"""Makes the plan from a job and a site."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from hpckit.launch.layout import fit_machine
from hpckit.launch.queues import DEFAULT_TIME_S, Placement, place, place_in_allocation
from hpckit.launch.shell_text import shell_text
from hpckit.launch.slurm_options import sbatch_options, srun_options
from hpckit.launch.snapshot import Snapshot
from hpckit.model.documents import Document
from hpckit.model.errors import warn
from hpckit.model.job import Job
from hpckit.model.plan import TASK_FOR_EACH_RANK, Plan
from hpckit.model.site import Queue, Site
from hpckit.model.stages import mismatches
from hpckit.store.run_directory import RunDirectory


def make_plan(
    job: Job,
    source: Document,
    site: Site,
    run_dir: Path,
    here: bool = False,
    snapshot: Snapshot | None = None,
    varying: Mapping[str, Sequence[str]] | None = None,
) -> Plan:
    """`job` has its name and an absolute workdir; `source` is what it was read from, for error messages.

    With `varying`, the values that parameters take, the plan is for several points of the sweep in `run_dir`.
    """
    job_dir = source.job_dir or _job_dir(source)
    if snapshot:
        job = job.model_copy(update={"workdir": str(snapshot.locate(Path(job.workdir or "")))})
        job_dir = snapshot.locate(job_dir)
    local = site.scheduler == "local"
    if local:
        time_s = DEFAULT_TIME_S if job.time is None else job.time
        placement = Placement(Queue(), site.node, fit_machine(job, source, site.node), time_s)
    else:
        placement = (place_in_allocation if here else place)(job, source, site)
    layout = placement.layout
    launcher = job.launcher or site.launcher
    if site.discouraged_launchers.get(launcher):
        warn(f"{site.name} advises against launcher {launcher}: {site.discouraged_launchers[launcher]}.")
    tasks_per_node = layout.ranks_per_node if launcher in TASK_FOR_EACH_RANK else 1
    gpu_bind = _gpu_bind(job, source, site, launcher) if layout.gpus_per_rank else "none"
    world_size = layout.nodes * layout.ranks_per_node
    if job.stages is not None and (problems := mismatches(job.stages, world_size)):
        fix = "Give every rank exactly one stage, or change the number of ranks."
        raise source.error(("stages",), f"the map does not fit the job: {'; '.join(problems[:6])}. {fix}")
    data_parallel = job.data_parallel or (len(job.stages[0]) if job.stages else None)
    batch_per_rank = _batch_per_rank(job, source, data_parallel or world_size, world_size)
    values = {
        "run_dir": run_dir,
        "job_dir": job_dir,
        "nodes": layout.nodes,
        "ranks_per_node": layout.ranks_per_node,
        "world_size": world_size,
        "batch_per_rank": batch_per_rank,
        "grad_accum": job.grad_accum,
    }
    sbatch = {} if local or here else sbatch_options(job, source, site, placement, tasks_per_node)
    python = re.match(r"\s*((?:[\w./+-]*/)?python[\d.]*)\s", job.command)
    return Plan(
        name=job.name or "job",
        site=site.name,
        scheduler=site.scheduler,
        launcher=launcher,
        run_dir=str(run_dir),
        workdir=job.workdir or str(Path.cwd()),
        job_dir=str(job_dir),
        nodes=layout.nodes,
        ranks_per_node=layout.ranks_per_node,
        gpus_per_rank=layout.gpus_per_rank,
        gpu_bind=gpu_bind != "none",
        cpus_per_rank=layout.cpus_per_rank,
        threads_per_rank=max(layout.cpus_per_rank // placement.node.threads_per_core, 1),
        time_s=placement.time_s,
        data_parallel=data_parallel,
        grad_accum=job.grad_accum,
        batch_per_rank=batch_per_rank,
        sbatch=sbatch,
        srun={} if local else srun_options(job, site, placement, tasks_per_node, gpu_bind, here),
        modules=site.modules,
        python=python[1] if python else None,
        params=job.params,
        expect=job.expect,
        probe=job.probe,
        poll_interval_s=site.poll_interval_s,
        stages=job.stages or [],
        skip_checks=list(job.skip_checks),
        hang_after_s=job.hang_after or 0,
        on_hang=job.on_hang,
        max_requeues=job.max_requeues or 0,
        may_requeue=not sbatch or "requeue" in sbatch,
        share=job.share or site.share,
        here=here,
        fabric=site.fabric,
        mpi_flavour=None if job.mpiexec else site.mpi_flavour,
        **shell_text(job, source, site, placement, gpu_bind != "none", values, varying),
    )


def _job_dir(source: Document) -> Path:
    """The job file's folder. A run's copy of its job file stands for the original."""
    folder = source.path.absolute().parent if source.path else Path.cwd()
    run = RunDirectory(folder)
    return Path(run.plan.job_dir) if source.path and source.path.name == run.job_file.name and run.plan else folder


def _gpu_bind(job: Job, source: Document, site: Site, launcher: str) -> str:
    if job.gpu_bind not in (None, "none") and "gpus-per-task" in site.forbids:
        raise source.error(("gpu_bind",), f"{site.name} refuses --gpus-per-task, which binding needs. Remove the key.")
    if launcher == "srun":
        return job.gpu_bind or site.gpu_bind
    if job.gpu_bind not in (None, "none"):
        raise source.error(("gpu_bind",), f"only launcher srun can bind GPUs, not {launcher}. Change one of the two.")
    return "none"


def _batch_per_rank(job: Job, source: Document, replicas: int, world_size: int) -> int | None:
    if replicas > world_size:
        raise source.error(
            ("data_parallel",), f"{job.data_parallel} is more than the job's {world_size} ranks. Lower it."
        )
    if job.global_batch is None:
        return None
    parts = replicas * job.grad_accum
    if job.global_batch % parts:
        below = job.global_batch // parts * parts
        raise source.error(
            ("global_batch",),
            f"{job.global_batch} does not divide over {replicas} ranks x {job.grad_accum} grad_accum. "
            f"Use {f'{below} or ' if below else ''}{below + parts}, or another number of ranks.",
        )
    return job.global_batch // parts
