"""A script's findings, without those that its comments silence."""

import re

from hpckit.model.errors import suggest, warn
from hpckit.model.finding import Evidence, Finding
from hpckit.scripts.rules import RULE_IDS, find_problems
from hpckit.scripts.script import Script
from hpckit.scripts.sites import Sites

_SILENCER = re.compile(r"#\s*hpckit:\s*ignore(-file)?\s*=\s*([\w-]+(?:\s*,\s*[\w-]+)*)")


def lint_script(script: Script, sites: Sites) -> list[Finding]:
    silenced = _silenced(script)
    findings: dict[tuple[str, int, str], Finding] = {}
    for problem in find_problems(script, sites):
        lines = [min(problem.line, len(script.lines))]
        if problem.command and not problem.command.origin.line <= problem.line <= problem.command.origin.end_line:
            lines.append(problem.command.origin.line)
        if not any(rule == problem.rule and line in span for rule, span in silenced for line in lines):
            evidence = [Evidence(script.name, line, script.lines[line - 1].strip()) for line in lines]
            finding = Finding(problem.rule, problem.status, problem.message, evidence=evidence, fix=problem.fix)
            about = problem.message if problem.rule.startswith("site-") else ""
            findings.setdefault((problem.rule, problem.line, about), finding)
    return sorted(findings.values(), key=lambda finding: finding.status != "fail")


def _silenced(script: Script) -> list[tuple[str, range]]:
    """A comment covers the command or directive that it ends; on a line of its own, the next one."""
    silenced: list[tuple[str, range]] = []
    if "hpckit:" not in script.text:
        return silenced
    for number, line in enumerate(script.lines, 1):
        if not (match := _SILENCER.search(line)):
            continue
        target = number
        if not line[: match.start()].strip():
            below = enumerate(script.lines[number:], number + 1)
            target = next((n for n, text in below if re.match(r"\s*([^#\s]|#\s*SBATCH)", text, re.IGNORECASE)), number)
        spans = (range(each.line, each.end_line + 1) for each in script.statements if each.kind == "command")
        span = next((span for span in spans if target in span), range(target, target + 1))
        for rule in re.split(r"\s*,\s*", match[2]):
            if rule not in RULE_IDS:
                warn(f"{script.name}:{number}: there is no rule '{rule}'. {suggest(rule, RULE_IDS)}")
            silenced.append((rule, range(len(script.lines) + 1) if match[1] else span))
    return silenced
