"""Imports the statements after the launch into `teardown`, under the conditions that the script ran them on.

`teardown` always runs, and stops at its first failure. So it starts with lines that restore the script's rules.
"""

import re
from collections import defaultdict
from dataclasses import dataclass

from hpckit.scripts.commands import Command, unwrap
from hpckit.scripts.importer.draft import JobDraft, Line
from hpckit.scripts.importer.error_rules import options_set, shebang_arguments
from hpckit.scripts.importer.lines import Warnings, is_site_specific, sources_a_file
from hpckit.scripts.importer.surroundings import Surroundings, wait_for_launch
from hpckit.scripts.script import Script
from hpckit.scripts.statements import Statement, walk
from hpckit.scripts.values import as_shell, base_name

OPTIONS_VARIABLE = "IMPORTED_OPTIONS"  # `setup` ends by storing `$-` in it, where the script's text does not tell
TRAP_VARIABLE = "IMPORTED_TRAP"  # `setup` ends by moving its trap for EXIT into it
_LAUNCH = '(exit "$HPCKIT_EXIT_CODE")'
_IF_STOPPED = ('test -z "$HPCKIT_STOPPED" || exit 0', "a preemption, a time limit or scancel ended the script here")
_IF_UNSET = "on a site that does not set this, the next line would remove other files"
_IF_FAILED = 'test "$HPCKIT_EXIT_CODE" = 0 || '
_ENDS_THE_SCRIPT = re.compile(r"""wait( \S+)?|exit( 0| "?\$\?"?)?|(conda |source )?deactivate|\w+=\$!""")
_STRICTER_HERE = re.compile(r"[|&`]|[$(]\(|(?<!\S)(source|\.)\s")  # where hpckit's rules differ from `set -e`
_CHANGE_THE_SHELL = (["trap"], ["cd"], ["pushd"], ["popd"], ["unset"], ["source"], ["."])
_CARRIED_OPTIONS = ("nounset", "noglob", "noclobber", "allexport", "pipefail")


@dataclass
class _ShellOptions:
    """The options of the script's shell at the launch."""

    names: set[str]
    may_gain_errexit: bool = False  # in a sourced file, a branch or a function


def add_teardown(draft: JobDraft, script: Script, command: Command, found: Surroundings) -> None:
    """Account for every statement after the launch."""
    if found.launch and re.search(r"[*?]", found.launch.text) and "noglob" in _shell_options(script, found).names:
        draft.flag_launch("`set -f` kept bash from expanding `*` and `?` here. Quote them in `command`")
    kept = _reachable(draft, command, found)
    if not any(found.around) and all(_ENDS_THE_SCRIPT.fullmatch(each.text) for each in kept):
        draft.replaced += [(each.line, each.text) for each in kept]
        for statement in kept:
            if found.launch and (warning := _changed_meaning(statement, found, found.launch)):
                draft.flag(statement.line, warning, statement.text)
        kept = []
    if found.launch is None or not (kept or any(found.around)):
        return
    warnings = Warnings(draft, script, "after")
    lines: list[Line] = []
    needs = _variables_in_removed_paths(script)
    for statement in kept:
        if is_site_specific(statement) and statement.words[:1] in (["module"], ["ml"]):
            draft.site_specific.append((statement.line, statement.text))
        elif statement.words[:1] == ["trap"] and found.top.background:
            draft.flag(statement.line, "left out, as hpckit's script has traps of its own", statement.text)
        else:
            lines += [(f': "${{{name}:?}}"', _IF_UNSET) for name in needs[id(statement)]]
            warning = _changed_meaning(statement, found, found.launch)
            lines.append((statement.text + " &" * statement.background, warnings.of(statement, warning)))
    if lines or any(found.around):
        conditions = [_IF_STOPPED, *_conditions(script, found, found.launch, lines, warnings)]
        if _acts_on_exit_trap(found):  # which must not see a success where the ranks failed or were stopped
            conditions = [(re.sub("exit 0$", 'exit "$HPCKIT_EXIT_CODE"', text), why) for text, why in conditions]
            conditions.insert(0, (f'eval "${TRAP_VARIABLE}"', "the trap for EXIT depends on the lines below"))
        draft.teardown = [*conditions, *lines]


def _acts_on_exit_trap(found: Surroundings) -> bool:
    """Whether what follows the launch may change the trap for EXIT, or its variables, directory or `$?`."""
    if not any(each.words[:1] == ["trap"] and {"EXIT", "0"} & {*each.words[2:]} for each in found.before):
        return False
    changes = (each.assignments or each.words[:1] in _CHANGE_THE_SHELL for each in walk(found.top, *found.after))
    return any(changes) or any("$?" in each.text or each.kind == "function" for each in found.before)


def _variables_in_removed_paths(script: Script) -> defaultdict[int, dict[str, None]]:
    """Find, by the id of each statement, the variables from outside that are a directory in a path given to `rm`."""
    own = {*re.findall(r"\b(\w+)(?:=| in )", script.text), "HOME", "USER", "PWD", "SLURM_SUBMIT_DIR"}
    found: defaultdict[int, dict[str, None]] = defaultdict(dict)
    for command in script.commands:
        top = command.context.top
        if command.name == "rm" and not any(each.kind == "test" for each in walk(top)):  # which may ask just that
            paths = (as_shell(word) for word in command.words[1:])
            parts = (
                re.fullmatch(r"\$\{([A-Za-z_]\w*)\}", part) for path in paths if "/" in path for part in path.split("/")
            )
            found[id(top)] |= dict.fromkeys(part[1] for part in parts if part and part[1] not in own)
    return found


def _reachable(draft: JobDraft, command: Command, found: Surroundings) -> list[Statement]:
    """Return the statements after the launch, or none if their conditions cannot be kept."""
    outermost = command.layers[0].words[:1] if command.layers else []
    if found.launch and list(map(base_name, outermost)) == ["exec"] and found.launch is command.origin:
        draft.replaced += [(each.line, f"{each.text}, which `exec` kept from running") for each in found.after]
        return []
    if found.launch is None:
        why = "it depends on the rest of the statement that has the launch"
    elif found.top.background and wait_for_launch(found) is None:
        why = "the script did not just wait for the launch in the background"
    else:
        return found.after
    for statement in found.after:
        if _ENDS_THE_SCRIPT.fullmatch(statement.text):
            draft.replaced.append((statement.line, statement.text))
        else:
            draft.flag(
                statement.line, f"left out, as {why}. Put it into `teardown` if it belongs there", statement.text
            )
    return []


def _conditions(
    script: Script, found: Surroundings, launch: Statement, lines: list[Line], warnings: Warnings
) -> list[Line]:
    """Return the lines that set the script's options, and the one that stands for the launch, if that is needed."""
    options = _shell_options(script, found)
    piped = any(each.kind == "pipeline" for each in walk(launch))
    negated = any(each.text.startswith("!") for each in walk(launch))
    stand_in = "! " * negated + _LAUNCH + " | true" * piped
    text = "\n".join([stand_in.join(found.around), *(text for text, _ in lines)])
    # Whether `set -e` would see the launch fail, and nothing else would.
    is_plain = not (any(found.around) or negated or found.top.background or (piped and "pipefail" not in options.names))
    result = _option_lines(options, is_plain, bool(_STRICTER_HERE.search(text)))
    if any(found.around):
        warning = warnings.of(found.top, _changed_meaning(found.top, found, launch), without=[launch, *found.required])
        result.append((stand_in.join(found.around), warning or "the launch's exit code decides, as it did"))
    elif found.top.background:
        ignores_exit_code = found.after[wait_for_launch(found) or 0].text == "wait"
        result.append(("true &" if ignores_exit_code else f"{stand_in} &", "stands for the launch"))
    elif not is_plain or re.search(r"\$\{?\?|PIPESTATUS", script.text) or re.search(r"(?m)\bexit *$", text):
        result.append((stand_in, "stands for the launch, and sets `$?`"))
    return result


def _option_lines(options: _ShellOptions, is_plain: bool, rules_differ: bool) -> list[Line]:
    lines: list[Line] = []
    if "errexit" in options.names:
        lines += [(f"{_IF_FAILED}exit 0", "and so did a failure, under `set -e`")] * is_plain
        lines += [("set +e; shopt -so errexit", "bash's own `set -e`, without hpckit's stricter rules")] * rules_differ
    else:
        lines.append(("set +e", "as in the script, a line that fails does not end it"))
        if options.may_gain_errexit:
            is_off = f"[[ ${OPTIONS_VARIABLE} != *e* ]]"
            lines.append((f"{is_off} || shopt -so errexit", "unless `setup` has turned on `set -e`"))
            lines += [(f"{_IF_FAILED}{is_off} || exit 0", "")] * is_plain
    return lines + [(f"set -o {name}", "") for name in _CARRIED_OPTIONS if name in options.names]


def _shell_options(script: Script, found: Surroundings) -> _ShellOptions:
    options = _ShellOptions(set())
    _apply_set(options, shebang_arguments(script))
    for statement in (*found.before, *found.required):
        if statement.words[:1] == ["set"] and not statement.background:
            _apply_set(options, statement.words[1:])
            continue
        for each in walk(statement):
            if each.words[:1] == ["trap"] and "ERR" in each.words and "exit" in script.text:
                options.names.add("errexit")  # it is left out, and probably ended the script
            if each.words[:1] == ["set"] and options_set(each.words[1:]).get("errexit") is False:
                options.names.discard("errexit")  # then only the job can tell
            options.may_gain_errexit |= sources_a_file(each.text) or each.words[:1] in (["set"], ["shopt"])
    return options


def _apply_set(options: _ShellOptions, words: list[str]) -> None:
    for name, is_on in options_set(words).items():
        (options.names.add if is_on else options.names.discard)(name)
        options.may_gain_errexit &= name != "errexit"


def _changed_meaning(statement: Statement, found: Surroundings, launch: Statement) -> str:
    """Return why the statement does something else in `teardown` than it did in the script, if it does."""
    text = "".join(found.around) if statement is found.top else statement.text
    for file in _output_files(launch):
        if re.search(rf"(?<![\w-]){re.escape(file)}(?![\w.-])", text):
            return f"the program's output now goes to the run's logs, and not to {file}"
    if re.search(r"\bsbatch\b|scontrol +requeue|\$\{?0\b|BASH_SOURCE", text):
        return "this is about the old script. To have a job continue, give `max_requeues`"
    if re.search(r"\b(wait|jobs)\b|kill .*%", text) and any(each.background for each in walk(*found.before)):
        return "a job does not wait for what `setup` has started, and can kill that only by its process id"
    return ""


def _output_files(launch: Statement) -> list[str]:
    """Return the files that the launch's output was sent to, as they are written in the script."""
    words = [word for each in walk(launch) if each.words[:1] == ["tee"] for word in each.words[1:]]
    for each in walk(launch):
        srun = next((layer for layer in unwrap(each.words)[0] if layer.kind == "srun"), None)
        words += (value for name, value in srun.options if name in ("output", "error")) if srun else ()
    words += (re.sub(r"^[\d&]?>+\s*", "", word) for each in walk(launch) for word in each.redirections)
    files = (word.strip("\"'") for word in words)
    return [file for file in files if not file.startswith(("-", "&", "<", "/dev/"))]
