"""Do the plan, the launcher and the library agree on the world, with each rank in it once?"""

from collections import Counter

from hpckit.checks.missing import no_evidence
from hpckit.checks.mpi_launcher import way_out
from hpckit.model.finding import Evidence, Finding
from hpckit.model.text import counted, name_ranks
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "world-size"
_JOIN = (
    "call torch.distributed.init_process_group() without a rank or world size of your own (or hpckit.init()), "
    "and wrap the model in DistributedDataParallel"
)
_START_OWN = "have the program start NPROC_PER_NODE ranks on each of NNODES nodes, or use launcher srun"


def check(observed: RunData) -> list[Finding]:
    ranks = observed.ranks
    planned = observed.plan.world_size if observed.plan else max((rank.world_size or 0 for rank in ranks), default=0)
    if not ranks or not planned:
        return [no_evidence(ID, "no rank has reported", observed)]
    per_node = any(not rank.owns_log for rank in ranks) or (observed.plan and observed.plan.launcher == "per-node")
    finding = (
        _separate_worlds(observed, planned, bool(per_node))
        or _wrong_launcher_size(ranks, planned)
        or _repeated(ranks)
        or _incomplete(observed, planned)
    )
    return [finding or _agreement(ranks, planned, "plan, launcher" if observed.plan else "launcher")]


def _separate_worlds(observed: RunData, planned: int, per_node: bool) -> Finding | None:
    ranks = observed.ranks
    wrong = [rank for rank in ranks if rank.library_world_size not in (None, planned)]
    alone = [rank for rank in ranks if planned > 1 and rank.trained and not rank.world and not _unread_libraries(rank)]
    if not wrong and not alone:
        return None
    sizes = sorted({rank.library_world_size or 1 for rank in wrong + alone})
    who = name_ranks(rank_numbers(wrong + alone)) if len(wrong + alone) < len(ranks) else "each process"
    if sizes == [1]:
        how = f"is in a world of size 1, says {wrong[0].library}" if wrong else "trains alone, with no process group"
        problem = f"{who} {how}" if who == "each process" else f"on {who} the process {how}"
    else:
        problem = f"{wrong[0].library} has world size {' or '.join(map(str, sizes))} on {who}"
    fix = _JOIN
    if wrong and not wrong[0].last("group") and not per_node:
        fix = way_out(observed, wrong[0])
    elif per_node:
        nested_in_rank = any(rank.record.name.startswith("rank") for rank in ranks)
        fix = (
            "the program starts its own ranks: use launcher per-node, or start it directly"
            if nested_in_rank
            else _START_OWN
        )
    message = f"the {'plan' if observed.plan else 'launcher'} has {counted(planned, 'rank')}, but {problem}"
    return Finding(ID, "fail", message, rank_numbers(wrong + alone), _library_evidence(wrong + alone), fix)


def _unread_libraries(rank: Process) -> list[str]:
    """Those that may carry the gradients, and have not told the probe of their world."""
    libraries = rank.last("training").get("other_libraries", [])
    return [name for name in libraries if not (name == "mpi4py.MPI" and rank.last("mpi"))]


def _wrong_launcher_size(ranks: list[Process], planned: int) -> Finding | None:
    wrong = [rank for rank in ranks if rank.world_size not in (None, planned)]
    if not wrong:
        return None
    message = f"the job has {counted(planned, 'rank')}, but the launcher gave a world size of {wrong[0].world_size}"
    evidence = [Evidence(str(wrong[0].record), 1, f"world_size {wrong[0].world_size}")]
    fix = "remove whatever overrides the size: an option on sbatch's command line, or the profile's `srun`"
    return Finding(ID, "fail", message, rank_numbers(wrong), evidence, fix)


def _repeated(ranks: list[Process]) -> Finding | None:
    for witness, numbers in (
        ("the launcher", Counter(rank.rank for rank in ranks)),
        (ranks[0].library, Counter(rank.library_rank for rank in ranks)),
    ):
        if repeated := sorted(number for number, count in numbers.items() if number is not None and count > 1):
            claimants = [
                rank for rank in ranks if (rank.rank if witness == "the launcher" else rank.library_rank) in repeated
            ]
            message = f"according to {witness}, more than one process is {name_ranks(repeated)}"
            fix = "start one process for each rank; for a program that starts its own, use launcher per-node"
            return Finding(ID, "fail", message, rank_numbers(claimants), _library_evidence(claimants), fix)
    return None


def _incomplete(observed: RunData, planned: int) -> Finding | None:
    """Records can be late or lost, and a rank can die before it joins. Neither shows that the world was wrong."""
    ranks = observed.ranks
    joined = [rank for rank in ranks if rank.world]
    if planned == 1 and (joined or ranks[0].trained):
        return None
    libraries = [name for rank in ranks for name in _unread_libraries(rank)]
    if libraries and not joined:
        message = f"the ranks may communicate through {libraries[0]}, whose world the probe does not read"
        return Finding(ID, "unknown", message, fix="print the library's world size, and compare it with the plan")
    if not joined:
        started = (
            f"{len(rank_numbers(ranks))} of {counted(planned, 'rank')} started, and " if rank_numbers(ranks) else ""
        )
        return no_evidence(ID, f"{started}no process group was seen", observed)
    if missing := set(range(planned)) - {rank.library_rank for rank in joined}:
        message = f"world size {planned} where it was reported, but nothing from {name_ranks(missing)}"
        return Finding(
            ID, "unknown", message, fix="check again later; every node must be able to write the run directory"
        )
    return None


def _agreement(ranks: list[Process], planned: int, witnesses: str) -> Finding:
    if not ranks[0].world:
        return Finding(ID, "pass", "1 rank, which needs no process group")
    nodes = counted(len({(rank.host, rank.node_rank) for rank in ranks}), "node")
    message = f"{counted(planned, 'rank')} on {nodes}: {witnesses} and {ranks[0].library} ({ranks[0].backend}) agree"
    return Finding(ID, "pass", message)


def _library_evidence(processes: list[Process]) -> list[Evidence]:
    evidence = []
    for process in processes[:2]:
        said = "no process group"
        if process.world:
            said = f"rank {process.library_rank} of {process.library_world_size} ({process.backend})"
        evidence.append(process.evidence(said))
    return evidence
