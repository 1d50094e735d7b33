"""Checks that the launcher suits the MPI library. If not, each process runs as rank 0 of 1, and often exits 0."""

import re
from pathlib import PurePosixPath

from hpckit.model.finding import Evidence, Finding, FindingStatus
from hpckit.model.text import name_ranks
from hpckit.records import events as ev
from hpckit.records.mpi import Mpi, identify, linkage_file, linked_programs
from hpckit.records.processes import LIBRARY_NAMES, Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "mpi-launcher-mismatch"
_MAY_START_PYTHON = re.compile(r"python|\.py\b|\.sh\b")
_LAUNCHERS = {
    "openmpi": "Open MPI's mpiexec",
    "hydra": "the mpiexec of MPICH or Intel MPI",
    "pals": "Cray's mpiexec",
    "flux": "Flux",
    "srun": "srun without --mpi",
    "none": "no MPI launcher",
}


def check(data: RunData) -> list[Finding]:
    ranks = data.ranks
    size = data.world_size or 0
    if size < 2 or not ranks:
        return []
    torch_is_right = all((group := rank.last(ev.ProcessGroup)) and group.world_size == size for rank in ranks)
    if reporting := [(rank, world) for rank in ranks if (world := _mpi_world(rank))]:
        return _from_library(data, reporting, size, torch_is_right)
    # Beside a world that did form, a compiled program is a tool that each rank runs for itself.
    return [] if torch_is_right else _from_linkage(data, ranks)


def suggest_launcher(data: RunData, rank: Process, mpi: Mpi | None = None) -> str:
    """Name the launchers that work with this MPI."""
    mpi = mpi or _loaded_mpi(rank)
    if mpi is None:
        return "use `--launcher mpiexec` with the MPI that the library was built against loaded in `setup`"
    if mpi.family == "Cray MPICH":
        return "use `--launcher srun --set srun.mpi=cray_shasta`"
    own = f"`--launcher mpiexec` with that {mpi.family.rstrip(' 45')}'s own mpiexec on PATH or in `--set mpiexec=...`"
    if data.plan and data.plan.one_machine:
        return f"use {own}"
    plugin = "pmix" if mpi.is_open_mpi else "pmi2"
    if rank.mpi_launcher == f"srun {plugin}" and not (data.plan and data.plan.launcher != "srun"):
        return f"use {own}"
    return f"use `--launcher srun --set srun.mpi={plugin}`, or {own}"


def _loaded_mpi(rank: Process) -> Mpi | None:
    world = rank.last(ev.MpiWorld)
    return identify(world.loaded) if world else None


def _mpi_world(rank: Process) -> ev.World | None:
    group = rank.last(ev.ProcessGroup)
    return rank.last(ev.MpiWorld) or (group if group and group.backend == "mpi" else None)


def _from_library(
    data: RunData, worlds: list[tuple[Process, ev.World]], size: int, torch_is_right: bool
) -> list[Finding]:
    alone = [rank for rank, world in worlds if world.world_size == 1]
    first, world = min(worlds, key=lambda pair: pair[1].world_size != 1)
    mpi = _loaded_mpi(first)
    library = LIBRARY_NAMES.get(world.library, "torch.distributed") + (f" on {mpi.family}" if mpi else "")
    importer = world.imported_by if isinstance(world, ev.MpiWorld) else None
    if not alone:
        complete = all(world.world_size == size for _, world in worlds)
        return [Finding(ID, "pass", f"{library} forms one world under {_launcher(first)}")] if complete else []
    if importer and torch_is_right:
        return []
    who = "each process is" if len(alone) == len(data.ranks) else f"on {name_ranks(rank_numbers(alone))} it is"
    message = f"{library} was started by {_launcher(first)}, and {who} rank 0 of 1 instead of one of {size}"
    if torch_is_right:
        message += "; torch.distributed has the right world, but MPI calls reach no other rank"
    elif importer:
        message += f"; that does no harm if only {importer}, which imported it, has a use for MPI"
    status: FindingStatus = "warn" if importer or torch_is_right else "fail"
    evidence = [rank.evidence("rank 0 of 1" + (f", from {mpi.path}" if mpi else "")) for rank in alone[:2]]
    return [Finding(ID, status, message, rank_numbers(alone), evidence, suggest_launcher(data, first))]


def _from_linkage(data: RunData, ranks: list[Process]) -> list[Finding]:
    first, findings = ranks[0], []
    programs = linked_programs(first.record) if first.mpi_launcher and len(ranks) > 1 else []
    verdicts = [_works(mpi, first.mpi_launcher or "") for _, mpi, _ in programs]
    for (program, mpi, ran), works in zip(programs, verdicts, strict=True):
        facts = f"{PurePosixPath(program).name} is linked against {mpi.family} and was started by {_launcher(first)}"
        evidence = [Evidence(str(linkage_file(first.record)), None, f"{program} loads {mpi.path}")]
        if works is False:
            # Beside a program that does fit the launcher, this one may be a mere tool.
            sure = ran and True not in verdicts
            message = f"{facts}, so its {len(ranks)} processes cannot find one another: each is rank 0 of 1"
            message += "" if sure else "; that does no harm if it did not run, or is meant to run alone"
            fix = suggest_launcher(data, first, mpi)
            status: FindingStatus = "fail" if sure else "warn"
            # A Python that runs later may yet form a world, which shows this program to be a tool.
            reason = "may-be-a-tool" if data.plan and _MAY_START_PYTHON.search(data.plan.command) else ""
            findings.append(Finding(ID, status, message, rank_numbers(ranks), evidence, fix, reason))
        elif works:
            findings.append(Finding(ID, "pass", f"{facts}, which belong together", evidence=evidence))
        else:
            fix = "have the program print the size of MPI_COMM_WORLD"
            findings.append(Finding(ID, "unknown", f"{facts}, which only some builds support", [], evidence, fix))
    return sorted(findings, key=lambda finding: ("fail", "warn", "unknown", "pass").index(finding.status))[:1]


def _works(mpi: Mpi, launcher: str) -> bool | None:
    """Whether this MPI forms one world under `launcher`; None where that depends on how it was built."""
    if launcher == "none":
        return False
    if mpi.is_open_mpi:
        if launcher in ("openmpi", "srun pmix"):
            return True
        # Version 5 speaks only PMIx, which PALS and Cray's plugin for srun may offer.
        sure = launcher == "hydra" or (mpi.family == "Open MPI 5" and launcher in ("srun", "srun pmi2"))
        return False if sure else None
    if mpi.family == "Cray MPICH":
        return {"pals": True, "srun cray_shasta": True, "openmpi": False}.get(launcher)
    if mpi.has_pmix or mpi.has_slurm_pmi:
        return False if launcher == "openmpi" and not mpi.has_pmix else None
    return {"hydra": True, "srun pmi2": True, "openmpi": False, "srun pmix": False, "srun": False}.get(launcher)


def _launcher(rank: Process) -> str:
    name = rank.mpi_launcher or "none"
    return _LAUNCHERS.get(name) or name.replace(" ", " --mpi=", 1)
