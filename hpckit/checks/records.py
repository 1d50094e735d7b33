"""Could all of the run's files be read?"""

from hpckit.model.finding import Evidence, Finding
from hpckit.model.text import counted
from hpckit.tables.damage import find_damage
from hpckit.tables.run_data import RunData

ID = "records"
_MAX_EVIDENCE = 20


def check(observed: RunData) -> list[Finding]:
    damage = sorted(find_damage(observed), key=lambda each: not each.bears_on_verdict)
    if not damage:
        return []
    first = damage[0]
    more = f"; likewise {counted(len(damage) - 1, 'other file')}" if damage[1:] else ""
    message = f"{first.file.name} {first.what}, so this is not known: {first.loss}{more}"
    evidence = [Evidence(str(each.file), None, f"{each.file.name} {each.what}") for each in damage[:_MAX_EVIDENCE]]
    fix = "copy the run again, or see whether its disk was full; the other findings rest on what is left"
    return [Finding(ID, "warn" if first.bears_on_verdict else "unknown", message, evidence=evidence, fix=fix)]
