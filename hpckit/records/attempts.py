"""Joins what the rank wrapper and the probe recorded in an attempt into one description of each process."""

from dataclasses import replace
from pathlib import Path

from hpckit.model.plan import Plan
from hpckit.records.mpi import aborts
from hpckit.records.processes import Interpreter, Process
from hpckit.store.files import Record
from hpckit.store.records import read_event_list
from hpckit.store.run_directory import Attempt, WrapperFiles

_TERMINATED, _KILLED = 128 + 15, 128 + 9


def read_processes(attempt: Attempt, plan: Plan | None, few: bool = False) -> list[Process]:
    """With `few`, only those of the first and the last hosts."""
    wrappers = attempt.outer_wrappers() if few else attempt.wrappers()
    processes = [process for files in wrappers for process in _under_wrapper(attempt.number, files, plan)]
    ranks = [process for process in processes if process.is_rank]
    if plan is None and len(ranks) == 1 and ranks[0].rank is ranks[0].node_rank is None:  # no launcher at all
        processes = [replace(each, rank=0, world_size=1) if each.is_rank else each for each in processes]
    processes = _with_aborts(attempt, processes)
    return sorted(processes, key=lambda process: (process.rank is None, process.rank or 0, process.node_rank or 0))


def _with_aborts(attempt: Attempt, processes: list[Process]) -> list[Process]:
    """A rank that calls MPI_Abort is killed with the rest, or has them all exit with its code."""
    under_mpi = (each for each in processes if each.mpi_launcher not in (None, "none", "srun"))
    cut_off = {each.rank: each for each in under_mpi if each.rank is not None and each.exit_code != 0}
    if not cut_off or "end" not in attempt.batch_events():
        return processes
    found = aborts(attempt.batch_log, {rank: each.log for rank, each in cut_off.items()})
    found |= {rank: (each.last("abort")["exit_code"], "") for rank, each in cut_off.items() if each.last("abort")}
    codes = {code for code, _ in found.values()}
    # A wrapper may see its program killed just before it is killed too. But MPI's own abort, or one after an
    # exception, may be the answer to a rank that really was killed first.
    if any(_chose_to_abort(cut_off[rank], message) for rank, (_, message) in found.items() if rank in cut_off):
        codes.add(_KILLED)

    def corrected(process: Process) -> Process:
        if process.rank in found:
            code, message = found[process.rank]
            return replace(process, exit_code=code, terminated=False, aborted=message or None)
        return replace(process, terminated=True) if process.exit_code in codes and not process.exception else process

    return list(map(corrected, processes))


def _chose_to_abort(process: Process, message: str) -> bool:
    return not process.exception and (not message or "MPI_ABORT" in message.upper())


def _under_wrapper(attempt: int, files: WrapperFiles, plan: Plan | None) -> list[Process]:
    wrapper = _wrapper(attempt, files)
    interpreters = [_interpreter(path) for path in files.events]
    interpreters.sort(key=lambda interpreter: interpreter.last("process").get("time", 0))
    per_node = files.record.name.startswith("node")
    chains = _chains([each for each in interpreters if each.works or (per_node and _was_given_a_rank(each))])
    if plan is None and not per_node and any(_in_inner_world(chain[-1], wrapper, len(chains)) for chain in chains):
        per_node, wrapper = True, replace(wrapper, rank=None, local_rank=None)  # as in `srun hpckit record -- torchrun`
    if not per_node and len(chains) <= 1:
        main = chains[0][-1] if chains else next((each for each in interpreters if each.leads), None)
        pid = main.last("process").get("pid") if main else None
        # Helpers go first, so that the last interpreter is the one whose end was the rank's.
        interpreters.sort(key=lambda each: each.leads)
        return [replace(wrapper, interpreters=interpreters, pid=pid or wrapper.pid)]
    exits = {
        event.get("pid"): event for each in interpreters for event in each.events if event.get("event") == "child_exit"
    }
    outermost = sum(not chain[-1].last("process").get("nested") for chain in chains)
    ranks = [_started_by_program(wrapper, chain, exits, outermost == 1, plan) for chain in chains]
    ranked = {each.events_file for chain in chains for each in chain}
    others = sorted((each for each in interpreters if each.events_file not in ranked), key=lambda each: each.leads)
    starter = replace(wrapper, interpreters=others, is_rank=not ranks)
    if not ranks and plan and plan.ranks_per_node == 1:
        starter = replace(starter, rank=wrapper.node_rank, local_rank=0, world_size=plan.world_size)
    return [*ranks, starter]


def _in_inner_world(interpreter: Interpreter, wrapper: Process, siblings: int) -> bool:
    """Whether a launcher under the wrapper started it, rather than the one above."""
    process = interpreter.last("process")
    return siblings > 1 or (bool(process.get("nested")) and process.get("world_size") != wrapper.world_size)


def _interpreter(events_file: Path) -> Interpreter:
    events, whole = read_event_list(events_file)
    return Interpreter(events_file, events, is_torn=not whole)


def _wrapper(attempt: int, files: WrapperFiles) -> Process:
    listed, whole = read_event_list(files.record)
    events = {event["event"]: event for event in listed}
    start, end = events.get("start", {}), events.get("end", {})
    numbers: Record = {name: start.get(name) for name in ("rank", "world_size", "local_rank", "node_rank", "pid")}
    return Process(
        attempt=attempt,
        host=files.record.parent.name,
        log=files.log,
        record=files.record,
        **numbers,
        devices=start.get("devices") or None,
        cpus=start.get("cpus") or None,
        mpi_launcher=start.get("mpi_launcher"),
        started=start.get("time"),
        ended=end.get("time"),
        exit_code=end.get("exit_code"),
        terminated=bool(end.get("terminated")),
        record_is_torn=not whole,
    )


def _was_given_a_rank(interpreter: Interpreter) -> bool:
    process = interpreter.last("process")
    return "spawn_index" in process or (process.get("rank") is not None and not process.get("helper"))


def _chains(interpreters: list[Interpreter]) -> list[list[Interpreter]]:
    """Interpreters that played the same rank one after another belong together; those that overlap do not."""
    chains: list[list[Interpreter]] = []
    for interpreter in interpreters:
        started = interpreter.last("process").get("time", 0)
        finished = (chain for chain in chains if chain[-1].last("exit").get("time", started + 1) <= started)
        chain = next((chain for chain in finished if _identity(chain[-1]) == _identity(interpreter)), None)
        if chain is None:
            chains.append([interpreter])
        else:
            chain.append(interpreter)
    return chains


def _identity(interpreter: Interpreter) -> tuple[object, ...]:
    process = interpreter.last("process")
    return (
        process.get("rank"),
        process.get("spawn_index"),
        process.get("helper") and interpreter.world.get("rank"),
    )


def _started_by_program(
    wrapper: Process, chain: list[Interpreter], exits: dict[object, Record], sole_outermost: bool, plan: Plan | None
) -> Process:
    own, group = chain[-1].last("process"), chain[-1].world
    end = exits.get(own.get("pid"), {})
    if sole_outermost and not own.get("nested"):
        end = {"exit_code": wrapper.exit_code, "time": wrapper.ended}
    process = replace(
        wrapper,
        interpreters=chain,
        pid=own.get("pid"),
        started=chain[0].last("process").get("time"),
        ended=chain[-1].last("exit").get("time") or end.get("time"),
        exit_code=end.get("exit_code"),
        terminated=end.get("exit_code") in (None, _TERMINATED) and bool(end or wrapper.terminated),
        owns_log=False,
    )
    if wrapper.rank is not None:
        return process
    if "spawn_index" in own:  # its variables are its parent's
        own = {"spawn_index": own["spawn_index"]}
    elif wrapper.world_size is not None and own.get("group_rank") is None:
        own = {}
    per_node = plan.ranks_per_node if plan else None
    local_rank = _first_known(own.get("local_rank"), own.get("spawn_index"), 0 if per_node == 1 else None)
    by_position = None
    if per_node and wrapper.node_rank is not None and local_rank is not None:
        by_position = wrapper.node_rank * per_node + local_rank
    rank = _first_known(own.get("rank"), group.get("rank"), by_position)
    if local_rank is None and rank is not None and per_node and rank // per_node == wrapper.node_rank:
        local_rank = rank % per_node
    return replace(
        process,
        node_rank=_first_known(wrapper.node_rank, own.get("group_rank")),
        rank=rank,
        local_rank=local_rank,
        world_size=own.get("world_size") or group.get("world_size"),
    )


def _first_known(*values: int | None) -> int | None:
    return next((value for value in values if value is not None), None)
