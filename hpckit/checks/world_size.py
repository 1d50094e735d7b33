"""Checks that the plan, the launcher and the library agree on the world size, and that each rank appears once."""

from collections import Counter

from hpckit.checks.mpi_launcher import suggest_launcher
from hpckit.checks.no_evidence import RECORD_IT, no_evidence
from hpckit.model.finding import Evidence, Finding
from hpckit.model.text import counted, name_ranks
from hpckit.records import events as ev
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.existing_logs import Statement, World
from hpckit.tables.run_data import RunData

ID = "world-size"
_JOIN = (
    "call torch.distributed.init_process_group() without a rank or world size of your own (or hpckit.init()), "
    "and wrap the model in DistributedDataParallel"
)
_INITIALIZE_JAX = (
    "call jax.distributed.initialize() before any other use of JAX, without a num_processes of your own; "
    "if the processes are meant to work alone, add `world-size` to skip_checks"
)
_START_OWN = "have the program start NPROC_PER_NODE ranks on each of NNODES nodes, or use launcher srun"


def check(data: RunData) -> list[Finding]:
    if data.logs:
        return [_from_logs(data.logs.world)]
    ranks, planned = data.ranks, data.world_size
    if not ranks or not planned:
        return [no_evidence(ID, "no rank has reported", data)]
    per_node = any(not rank.owns_log for rank in ranks) or (data.plan and data.plan.launcher == "per-node")
    finding = (
        _separate_worlds(data, planned, bool(per_node))
        or _wrong_launcher_size(ranks, planned)
        or _repeated(ranks)
        or _incomplete(data, planned)
    )
    return [finding or _agreement(ranks, planned, "plan, launcher" if data.plan else "launcher")]


def _separate_worlds(data: RunData, planned: int, per_node: bool) -> Finding | None:
    ranks = data.ranks
    wrong = [rank for rank in ranks if rank.library_world_size not in (None, planned)]
    alone = [rank for rank in ranks if planned > 1 and rank.trained and not rank.world and not _unread_libraries(rank)]
    if not wrong and not alone:
        return None
    sizes = sorted({rank.library_world_size or 1 for rank in wrong + alone})
    affects_all = len(wrong + alone) >= len(ranks)
    who = "each process" if affects_all else name_ranks(rank_numbers(wrong + alone))
    if sizes == [1]:
        how = f"is in a world of size 1, says {wrong[0].library}" if wrong else "trains alone, with no process group"
        problem = f"{who} {how}" if affects_all else f"on {who} the process {how}"
    else:
        problem = f"{wrong[0].library} has world size {' or '.join(map(str, sizes))} on {who}"
    fix = _JOIN
    if wrong and isinstance(wrong[0].world, ev.JaxWorld):
        fix, problem = _INITIALIZE_JAX, f"to JAX, {who} is process 0 of 1" if sizes == [1] else problem
    elif wrong and not wrong[0].last(ev.ProcessGroup) and not per_node:
        fix = suggest_launcher(data, wrong[0])
    elif per_node:
        nested_in_rank = any(rank.record.name.startswith("rank") for rank in ranks)
        fix = (
            "the program starts its own ranks: use launcher per-node, or start it directly"
            if nested_in_rank
            else _START_OWN
        )
    message = f"the {'plan' if data.plan else 'launcher'} has {counted(planned, 'rank')}, but {problem}"
    return Finding(ID, "fail", message, rank_numbers(wrong + alone), _library_evidence(wrong + alone), fix)


def _unread_libraries(rank: Process) -> list[str]:
    """List the libraries that may carry the gradients, and whose world the probe has not read."""
    libraries = rank.training.other_libraries
    return [name for name in libraries if not (name == "mpi4py.MPI" and rank.last(ev.MpiWorld))]


def _wrong_launcher_size(ranks: list[Process], planned: int) -> Finding | None:
    wrong = [rank for rank in ranks if rank.world_size not in (None, planned)]
    if not wrong:
        return None
    message = f"the job has {counted(planned, 'rank')}, but the launcher gave a world size of {wrong[0].world_size}"
    evidence = [Evidence(str(wrong[0].record), 1, f"world_size {wrong[0].world_size}")]
    fix = "remove whatever overrides the size: an option on sbatch's command line, or the profile's `srun`"
    return Finding(ID, "fail", message, rank_numbers(wrong), evidence, fix)


def _repeated(ranks: list[Process]) -> Finding | None:
    if len({rank.record for rank in ranks}) == 1 and not any(rank.world for rank in ranks):
        return None  # one rank's workers that join no group, as in Hogwild
    by_launcher, by_library = [rank.rank for rank in ranks], [rank.library_rank for rank in ranks]
    for source, numbers in (("the launcher", by_launcher), (ranks[0].library, by_library)):
        repeated = {number for number, count in Counter(numbers).items() if number is not None and count > 1}
        if repeated:
            claimants = [rank for rank, number in zip(ranks, numbers, strict=True) if number in repeated]
            message = f"according to {source}, more than one process is {name_ranks(repeated)}"
            fix = "start one process for each rank; for a program that starts its own, use launcher per-node"
            reason = "retried" if any(rank.exception or rank.exit_code for rank in ranks) else ""
            return Finding(ID, "fail", message, rank_numbers(claimants), _library_evidence(claimants), fix, reason)
    return None


def _incomplete(data: RunData, planned: int) -> Finding | None:
    """Give `unknown` for missing ranks: records can be late or lost, and a rank can die before it joins."""
    ranks = data.ranks
    joined = [rank for rank in ranks if rank.world]
    if planned == 1 and (joined or ranks[0].trained or ranks[0].last(ev.Backward)):
        return None
    libraries = [name for rank in ranks for name in _unread_libraries(rank)]
    if libraries and not joined:
        message = f"the ranks may communicate through {libraries[0]}, whose world the probe does not read"
        return Finding(ID, "unknown", message, fix="print the library's world size, and compare it with the plan")
    if not joined:
        started = (
            f"{len(rank_numbers(ranks))} of {counted(planned, 'rank')} started, and " if rank_numbers(ranks) else ""
        )
        return no_evidence(ID, f"{started}no process group was seen", data)
    if missing := set(range(planned)) - {rank.library_rank for rank in joined}:
        message = f"world size {planned} where it was reported, but nothing from {name_ranks(missing)}"
        return Finding(
            ID, "unknown", message, fix="check again later; every node must be able to write the run directory"
        )
    return None


def _agreement(ranks: list[Process], planned: int, sources: str) -> Finding:
    if not ranks[0].world:
        return Finding(ID, "pass", "1 rank, which needs no process group")
    nodes = counted(len({(rank.host, rank.node_rank) for rank in ranks}), "node")
    message = f"{counted(planned, 'rank')} on {nodes}: {sources} and {ranks[0].library} ({ranks[0].backend}) agree"
    if isinstance(jax := ranks[0].world, ev.JaxWorld) and jax.devices:
        message += f"; it has {counted(jax.devices, 'device')} ({jax.device_kind}), {jax.local_devices} in each process"
    return Finding(ID, "pass", message)


def _library_evidence(processes: list[Process]) -> list[Evidence]:
    evidence = []
    for process in processes[:2]:
        world = "no process group"
        if process.world:
            world = f"rank {process.library_rank} of {process.library_world_size} ({process.backend})"
        evidence.append(process.evidence(world))
    return evidence


def _from_logs(world: World) -> Finding:
    """Judge existing logs, by the sizes and ranks that their lines state."""
    if world.stated is None:
        seen = f"; lines come from {name_ranks(world.seen)}" if world.seen else ""
        started = f"; {counted(world.launched, 'rank')} were to start" if world.launched else ""
        fix = f"print the rank and the world size in every process, or {RECORD_IT}"
        return Finding(ID, "unknown", f"no line gives the size of a process group{seen}{started}", fix=fix)
    size, origin = world.stated[1].size or 0, world.stated[1].origin
    evidence = [_cite(world.stated)]
    if size == 1 and (alone := _each_alone(world)):
        return alone
    if world.launched and size < world.launched and origin == "library":
        message = f"the launcher started {counted(world.launched, 'rank')}, but the log gives a world size of {size}"
        fix = "call init_process_group() without a rank or world size of your own, so that it takes the launcher's"
        return Finding(ID, "warn", message, evidence=evidence, fix=fix)
    if size > 1 and world.seen == set(range(size)):
        return Finding(ID, "pass", f"the log gives a world size of {size}, and shows every rank", [], evidence)
    if size == world.launched and (size > 1 or origin != "setting"):
        return Finding(ID, "pass", f"{counted(size, 'rank')}: launcher and program agree", [], evidence)
    message = f"the log gives a world size of {size}, with nothing to confirm it"
    return Finding(ID, "unknown", message, evidence=evidence, fix=RECORD_IT)


def _each_alone(world: World) -> Finding | None:
    """Find several processes that each call themselves rank 0 of 1."""
    statements = [each for each in world.statements if each[1].size == 1 and each[1].origin in ("library", "group")]
    by_writer = {
        (claim.label.task, claim.label.local_rank, claim.label.rank): (path, claim) for path, claim in statements
    }
    by_writer.pop((None, None, None), None)
    fix = "start the ranks with torchrun, or set RANK and WORLD_SIZE from SLURM_PROCID and SLURM_NTASKS"
    if len(by_writer) > 1:
        ranks = sorted({rank for _, _, rank in by_writer if rank is not None})
        message = f"{len(by_writer)} processes each have a world size of 1, so each works alone"
        return Finding(ID, "fail", message, ranks, [_cite(each) for each in by_writer.values()][:4], fix)
    started = world.launched or world.tasks or 0
    if started > 1 and len(statements) >= started:
        message = f"{started} processes were started, and as many lines give a world size of 1: each may work alone"
        return Finding(ID, "warn", message, evidence=[_cite(each) for each in statements[:4]], fix=fix)
    return None


def _cite(statement: Statement) -> Evidence:
    path, claim = statement
    return Evidence(str(path), claim.line, claim.text)
