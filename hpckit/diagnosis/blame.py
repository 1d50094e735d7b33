"""Among the ranks that ended badly, which began it?"""

import re
import shlex
from pathlib import Path

from hpckit.diagnosis.endings import Ending
from hpckit.model.finding import Evidence, Finding
from hpckit.model.plan import Plan
from hpckit.model.text import name_ranks
from hpckit.readers.log_lines import LogTail, clean_line
from hpckit.records import events as ev
from hpckit.records.mpi import left_without_finalizing, linked_programs
from hpckit.records.processes import Process, rank_numbers
from hpckit.records.run_records import RunRecords
from hpckit.store.files import read_bytes
from hpckit.store.records import read_events

_MAX_CAUSES = 3
_LONG_S = 5
MAY_FAIL = "if that line is allowed to fail, add `|| true` to the command in it"


def own_faults(observed: RunRecords, endings: list[Ending]) -> list[Finding]:
    """A finding for the first fault, and for others that began before they could have followed from it."""
    candidates = [ending for ending in endings if ending.blame != "suffered"]
    if any(ending.process.is_rank for ending in endings):
        candidates = [ending for ending in candidates if ending.process.is_rank]  # not the program that started them
    groups: dict[tuple[str, str], list[Ending]] = {}
    for ending in sorted(candidates, key=lambda ending: (ending.blame == "mixed", ending.time)):
        groups.setdefault(ending.kind, []).append(ending)
    if not groups:
        return []
    first, *later = groups.values()
    gone = first[0].process.exit_time or first[0].time
    findings = [_finding(observed, first, [ending.process for ending in endings if ending.blame == "suffered"])]
    for group in later:
        if group[0].blame == "own" and group[0].id != "rank-failed" and group[0].time <= gone:
            findings.append(_finding(observed, group, []))
        if len(findings) == _MAX_CAUSES:
            break
    return findings


def left_early(observed: RunRecords, endings: list[Ending]) -> list[Finding]:
    """Ranks that exited 0 and so cost the others their peer."""
    sufferers = [ending for ending in endings if ending.process.is_rank and ending.blame == "suffered"]
    if not sufferers:
        return []
    first, suffered = min(sufferers, key=lambda ending: ending.time), {id(ending.process) for ending in sufferers}

    def left_before(rank: Process) -> bool:
        # Sockets close while Python shuts down, or is killed, before the wrapper can note the end.
        return bool((rank.exit_time or rank.ended or 0) <= first.time + 1)

    quiet = (rank for rank in observed.ranks if rank.exit_code == 0 and not rank.terminated)
    gone = [rank for rank in quiet if id(rank) not in suffered and left_before(rank)]
    if not gone:
        return []
    who = gone[0].name if len(gone) == 1 else name_ranks(rank_numbers(gone))
    waiting = name_ranks(rank_numbers([ending.process for ending in sufferers]))
    fix = "read its log; if it just ran out of data, make every rank take the same steps and call the same collectives"
    last_words = LogTail(gone[0].log)
    evidence = last_words.evidence(last_words.last(1)) + LogTail(first.process.log).evidence(first.lines)
    message = f"{who} left while {waiting} still needed a peer"
    return [Finding("early-exit", "fail", message, rank_numbers(gone), evidence, fix)]


def left_mpi_early(observed: RunRecords) -> list[Finding]:
    """MPI's other ranks wait for ever, and without a word, for one that has exited 0."""
    ranks, attempt = observed.ranks, observed.attempt
    if attempt is None or not ranks:
        return []
    # A job that was over in an instant may not have shown what it is linked against.
    ended_by_mpiexec = observed.status.state == "failed" and ranks[0].mpi_launcher in ("hydra", "openmpi")
    if not (
        ended_by_mpiexec
        or ((mpi := ranks[0].last(ev.MpiWorld)) and mpi.world_size > 1)
        or linked_programs(ranks[0].record)
    ):
        return []
    fix = "have every rank make the same MPI calls and reach MPI_Finalize, or call MPI_Abort to end them all"
    quiet = [rank for rank in ranks if rank.exit_code == 0 and not rank.terminated]
    named = left_without_finalizing(attempt.batch_log)
    # Hydra kills the others, and does not say why.
    killed_for = rank_numbers(quiet) if observed.status.state == "failed" and len(quiet) < len(ranks) else []
    if gone_first := killed_for if named is None else [named]:
        message = f"{name_ranks(gone_first)} exited without waiting for the others in MPI_Finalize"
        return [Finding("early-exit", "fail", message, gone_first, fix=fix)]
    stopped = attempt.batch_events().get("stopped", {}).get("time", 0)
    left = ((rank, rank.ended if rank.exit_code == 0 and not rank.terminated else rank.exit_time) for rank in ranks)
    gone = {
        rank.rank: stopped - time for rank, time in left if time and rank.rank is not None and stopped - time > _LONG_S
    }
    if not gone or len(gone) == len(ranks):
        return []
    message = f"{name_ranks(gone)} had left {min(gone.values()):.0f} s earlier, and the others may have waited in MPI"
    return [Finding("early-exit", "warn", message, sorted(gone), fix=fix)]


def logs_command(observed: RunRecords, rank: int | None = None) -> str:
    return f"hpckit logs {shlex.quote(observed.directory.short_path)}" + ("" if rank is None else f" --rank {rank}")


def failed_line(record: Path, script: Path, plan: Plan | None) -> list[Evidence]:
    """The line of `setup` or `command` at which its shell stopped, without the helpers that hpckit put into it."""
    number, lines = read_events(record).get("failed_line", {}).get("line", 0), read_bytes(script).split(b"\n")
    if not 0 < number <= len(lines):
        return []
    ran = lines[number - 1].decode(errors="replace")
    texts = (
        [plan.command, *plan.setup, *plan.site_setup, *plan.before_modules]
        if plan and re.search("hpckit_|; (:|set -e)", ran)
        else []
    )
    written = (line for text in texts for line in text.split("\n") if _is_part_of(line, ran))
    return [Evidence(str(script), number, clean_line(max(written, key=len, default="") or ran).strip())]


def _is_part_of(line: str, rewritten: str) -> bool:
    characters = iter(rewritten)
    return all(character in characters for character in line)


def _finding(observed: RunRecords, group: list[Ending], sufferers: list[Process]) -> Finding:
    first = group[0]
    ranks = rank_numbers([ending.process for ending in group])
    message = f"{first.process.name} {first.what}"
    if others := set(ranks) - {first.process.rank}:
        message += f"; so did {name_ranks(others)}"
    if rank_numbers(sufferers):
        message += f"; {name_ranks(rank_numbers(sufferers))} only lost a peer"
    fix = first.fix or f"read the rest with `{logs_command(observed, first.process.rank)}`"
    evidence = LogTail(first.process.log).evidence(first.lines)
    if observed.attempt and observed.plan and re.search(r"[\n;&|]", observed.plan.command):
        line = failed_line(first.process.record, observed.attempt.path / "command.sh", observed.plan)
        evidence += line
        fix += f"; {MAY_FAIL}" * bool(line and first.id == "rank-failed")
    return Finding(first.id, "fail", message, ranks, evidence, fix)
