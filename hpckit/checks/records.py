"""Checks that all of the run's files can be read, and that the ranks' records go on to the end."""

from hpckit.model.finding import UNVERIFIED, Evidence, Finding
from hpckit.model.text import counted, name_ranks
from hpckit.records import events as ev
from hpckit.records.integrity import find_damage
from hpckit.records.processes import Interpreter, Process, rank_numbers
from hpckit.store.files import stat_regular_file
from hpckit.tables.run_data import RunData

ID = "records"
FULL_DISK_FIX = "see whether the run's disk was full or a process was killed, and run it again"
_MAX_EVIDENCE = 20


def check(data: RunData) -> list[Finding]:
    assert data.records
    damage = sorted(find_damage(data.records, lambda: data.damaged_metrics), key=lambda each: not each.affects_verdict)
    if not (damage and damage[0].affects_verdict) and (stopped := cut_short(data)):
        who = name_ranks(rank_numbers([rank for rank, _ in stopped])) or "the program"
        message = f"the records of {who} stop before the run did, so the other findings cover only a part of it"
        evidence = [evidence for _, evidence in stopped[:_MAX_EVIDENCE]]
        return [Finding(ID, "unknown", message, evidence=evidence, fix=FULL_DISK_FIX, reason=UNVERIFIED)]
    if not damage:
        return []
    first = damage[0]
    more = f"; likewise {counted(len(damage) - 1, 'other file')}" if damage[1:] else ""
    message = f"{first.file.name} {first.what}, so this is not known: {first.missing}{more}"
    evidence = [Evidence(str(each.file), None, f"{each.file.name} {each.what}") for each in damage[:_MAX_EVIDENCE]]
    fix = "copy the run again, or see whether its disk was full; the other findings rest on what is left"
    return [Finding(ID, "warn" if first.affects_verdict else "unknown", message, evidence=evidence, fix=fix)]


def cut_short(data: RunData) -> list[tuple[Process, Evidence]]:
    """Find the ranks of a completed run whose metrics may stop early, each with the evidence for that."""
    if data.state != "completed":
        return []
    found, incomplete = [], data.incomplete_metrics
    for rank in data.ranks:
        for interpreter in rank.interpreters:
            file = interpreter.metrics_file
            if file in incomplete:
                found.append((rank, Evidence(str(file), None, f"{file.name} lacks some of its rows")))
            elif _never_exited(interpreter):
                file = interpreter.events_file
                found.append((rank, Evidence(str(file), None, f"{file.name} stops before the program's exit")))
    return found


def _never_exited(interpreter: Interpreter) -> bool:
    """Whether a Python recorded its start and some metrics, and not its exit. Its children may be killed on purpose."""
    if not interpreter.is_main or not interpreter.last(ev.Environment) or interpreter.last(ev.Exit):
        return False
    metrics = stat_regular_file(interpreter.metrics_file)
    return bool(metrics and metrics.st_size)
