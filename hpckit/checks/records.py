"""Checks that all of the run's files can be read."""

from hpckit.model.finding import Evidence, Finding
from hpckit.model.text import counted
from hpckit.records.integrity import find_damage
from hpckit.tables.run_data import RunData

ID = "records"
_MAX_EVIDENCE = 20


def check(data: RunData) -> list[Finding]:
    assert data.records
    damage = sorted(find_damage(data.records, lambda: data.damaged_metrics), key=lambda each: not each.affects_verdict)
    if not damage:
        return []
    first = damage[0]
    more = f"; likewise {counted(len(damage) - 1, 'other file')}" if damage[1:] else ""
    message = f"{first.file.name} {first.what}, so this is not known: {first.missing}{more}"
    evidence = [Evidence(str(each.file), None, f"{each.file.name} {each.what}") for each in damage[:_MAX_EVIDENCE]]
    fix = "copy the run again, or see whether its disk was full; the other findings rest on what is left"
    return [Finding(ID, "warn" if first.affects_verdict else "unknown", message, evidence=evidence, fix=fix)]
