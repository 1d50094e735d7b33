"""Follows a script through its variables, branches, functions and `bash -c` strings, and lists its commands."""

import fnmatch
import re
from dataclasses import dataclass, field, replace

from hpckit.scripts.commands import SPAN_NODES, Command, Context, Layer, unwrap
from hpckit.scripts.expansion import evaluate_test, expand_text, expand_words
from hpckit.scripts.statements import DECLARATIONS, Assignment, Statement, Tree, walk
from hpckit.scripts.values import RANK_VARIABLES, Scope, Value, as_shell, assume_defaults, base_name, known

_MAX_REPEATS, _MAX_CALL_DEPTH = 50_000, 12  # statements that are run again, as in functions
_MAX_COPIED_VARIABLES = 30_000_000  # for branches, pipelines and other shells
_SHELLS = ("bash", "sh", "zsh", "dash")
# A condition that may test the job's size.
_ABOUT_SIZE = re.compile(
    r"(?i)node|gpu|task|slurm|rank|world|multi|single|host|local|proc|size|count|num|debug|interactive|srun|mpirun"
    r"|(?<!\?) -(gt|ge|lt|le|eq|ne) |\(\("
)
# Sourced files that set up an environment, and leave a script's own sizes and addresses alone.
_ENVIRONMENT_FILE = re.compile(r"activate|conda|mamba|bashrc|profile|/etc/|lmod|modules?\b|spack|setvars")


class TooLongError(Exception):
    """The script is too much work to follow, as when functions call one another."""


@dataclass
class Tracer:
    """Runs a script symbolically. The methods that run statements return whether the shell continues afterwards."""

    commands: list[Command] = field(default_factory=list)
    values: dict[tuple[int, str], Value] = field(default_factory=dict)  # by line and variable
    exports: dict[str, int] = field(default_factory=dict)  # the first line that surely exports each variable
    maybe_exported: set[str] = field(default_factory=set)
    _functions: dict[str, Statement] = field(default_factory=dict)
    _locals: list[dict[str, Value | None]] = field(default_factory=list)
    _steps_left: int = 0
    _copied: int = 0

    def trace(self, statements: list[Statement], scope: Scope) -> None:
        self._steps_left = _MAX_REPEATS + sum(1 for _ in walk(*statements))
        for statement in statements:
            if not self._run(statement, scope, Context(top=statement, origin=statement)):
                break

    def _block(self, statements: list[Statement], scope: Scope, context: Context) -> bool:
        return all(self._run(statement, scope, context) for statement in statements)

    def _run(self, statement: Statement, scope: Scope, context: Context) -> bool:
        self._steps_left -= 1
        if statement.kind != "command" or statement.background or statement.words[:1] in (["source"], ["."]):
            self._copied += len(scope.variables)
        if self._steps_left < 0 or self._copied > _MAX_COPIED_VARIABLES:
            raise TooLongError
        if statement.background:
            context, scope = replace(context, background=True), scope.copy()
        kind, blocks = statement.kind, statement.blocks
        if kind == "command":
            return self._command(statement, scope, context)
        if kind == "group":
            return self._block(blocks[0], scope, context)
        if kind == "if":
            return self._branch(blocks, scope, context)
        if kind in ("and", "or"):
            left, right = blocks[0][:1], blocks[0][1:]
            if kind == "and" and not any(each.kind == "test" or "test" in each.words[:1] for each in walk(left[0])):
                continues = self._block(left, scope, context)
                if continues:
                    self._block(right, scope, context)  # an `exit` here is conditional, and does not end the trace
                return continues
            return self._branch([left, right] if kind == "and" else [left, [], [], right], scope, context)
        if kind == "case":
            return self._case(statement, scope, context)
        if kind == "function":
            self._functions["".join(statement.words)] = statement
        elif kind == "loop":
            # What the body changes is not known in any one pass, nor after the last.
            scope.forget(*{name for each in walk(statement) for name in _changed_by(each)})
            self._block(blocks[0], scope.copy(), replace(context, repeated=True))
        elif kind == "subshell":
            self._block(blocks[0], scope.copy(), context)
        elif kind == "pipeline":
            for part in blocks[0]:
                self._run(part, scope.copy(), context)
        else:
            scope.forget(*_changed_by(statement))
        return True

    def _branch(self, blocks: list[list[Statement]], scope: Scope, context: Context) -> bool:
        """Run the branches of an `if` that may be taken."""
        bodies = []
        for condition, body in zip(blocks[::2], blocks[1::2], strict=True):
            self._block(condition, scope, context)
            result = _outcome(condition[-1], scope) if condition else True
            if result is None and _ABOUT_SIZE.search(condition[-1].text):
                context = replace(context, conditional=True)
            if result is not False:
                bodies.append(body)
            if result:
                return self._either(bodies, scope, context)
        return self._either([*bodies, []], scope, context)

    def _case(self, statement: Statement, scope: Scope, context: Context) -> bool:
        subject = known(expand_text(statement.words[0], scope))
        if subject is None or "$" in "".join(statement.words[1:]):
            conditional = context.conditional or bool(_ABOUT_SIZE.search(" ".join(statement.words)))
            return self._either([*statement.blocks, []], scope, replace(context, conditional=conditional))
        for patterns, body in zip(statement.words[1:], statement.blocks, strict=True):
            if any(fnmatch.fnmatchcase(subject, each.strip("( \"'")) for each in patterns.split("|")):
                return self._block(body, scope, context)
        return True

    def _either(self, bodies: list[list[Statement]], scope: Scope, context: Context) -> bool:
        """Run alternative bodies, and merge the variables that they leave."""
        if len(bodies) == 1:
            return self._block(bodies[0], scope, context)
        outcomes = []
        for body in bodies:
            outcome = scope.copy()
            if self._block(body, outcome, context):
                outcomes.append(outcome)
        if outcomes:
            scope.join(outcomes)
        return bool(outcomes)

    def _command(self, statement: Statement, scope: Scope, context: Context) -> bool:
        words = expand_words(statement.words, scope)
        if not words or words[0] in DECLARATIONS:
            self._declare(words, statement, scope, context)
            return True
        if not context.strings:
            context = replace(context, origin=statement)
        if statement.assignments:
            self._copied += len(scope.variables)
            scope = scope.copy()
            for assignment in statement.assignments:
                _assign(assignment, scope)
                scope.export(assignment.name)
        if words[0] in self._functions:
            self._call(self._functions[words[0]], words, scope, context)
            return True
        own_layers, program = unwrap(words)
        is_shell = bool(program) and base_name(program[0]) in _SHELLS
        environment = scope.environment(whole=is_shell)
        self._copied += len(environment)
        for assignment in statement.assignments:
            if isinstance(value := scope.variables.get(assignment.name), str):
                environment[assignment.name] = value
        for layer in own_layers:
            environment |= layer.environment
        command = Command(program, (*context.layers, *own_layers), environment, statement, context)
        if command.name == "eval":
            self._string(" ".join(program[1:]), statement, scope, context)
        elif is_shell and (found := _shell_script(program, statement, scope)):
            in_task = scope.in_task or any(layer.kind in SPAN_NODES for layer in own_layers)
            variables: dict[str, Value] = {
                key: value for key, value in environment.items() if not (in_task and key in RANK_VARIABLES)
            }
            child = Scope(variables, set(variables), found[1], in_task)
            shell = Layer("shell", [word for word in program[:-1] if word.startswith("-")][:3])
            if self._string(found[0], statement, child, replace(context, layers=(*command.layers, shell))):
                return True
        self.commands.append(command)
        if not own_layers:
            _apply_builtin(command.name, program, statement, scope)
        return command.name not in ("exit", "return")

    def _string(self, text: str, statement: Statement, scope: Scope, context: Context) -> bool:
        """Run text as shell. Return whether it could be parsed."""
        tree = Tree(text)
        if tree.error_line or len(context.strings) > _MAX_CALL_DEPTH:
            return False
        self._block(tree.statements, scope, replace(context, strings=(*context.strings, (text, statement))))
        return True

    def _call(self, function: Statement, words: list[str], scope: Scope, context: Context) -> None:
        if len(self._locals) > _MAX_CALL_DEPTH:
            return
        arguments, scope.arguments = scope.arguments, tuple(words)
        self._locals.append({})
        self._block(function.blocks[0], scope, context)
        for name, value in self._locals.pop().items():
            scope.variables[name] = scope.reference(name) if value is None else value
        scope.arguments = arguments

    def _declare(self, words: list[str], statement: Statement, scope: Scope, context: Context) -> None:
        """Run assignments, with or without `export`, `local` or the like."""
        names = [each.name for each in statement.assignments] + [word for word in words[1:] if word.isidentifier()]
        flags = "".join(word for word in words[1:] if word.startswith("-"))
        if words[:1] == ["local"] and self._locals:
            self._locals[-1] = {name: scope.variables.get(name) for name in names} | self._locals[-1]
        for assignment in statement.assignments:
            _assign(assignment, scope)
        if "A" in flags or "i" in flags:
            scope.forget(*names)
        if words[:1] == ["export"] or "x" in flags:
            scope.export(*names)
        for name in scope.exported.intersection(names):
            self.maybe_exported.add(name)
            if statement is context.top and not statement.background:
                self.exports.setdefault(name, statement.line)
        if statement is context.top:
            self.values |= {(statement.line, name): scope.variables[name] for name in names if name in scope.variables}


def _outcome(condition: Statement, scope: Scope) -> bool | None:
    """Return whether a condition holds, or None if that is not known."""
    if condition.text in ("true", "false"):
        return condition.text == "true"
    if condition.kind != "test" or not condition.text.startswith("["):
        return None
    words = re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", condition.text)[1:-1]
    return evaluate_test([expand_text(word, scope) for word in words])


def _shell_script(words: list[str], statement: Statement, scope: Scope) -> tuple[str, tuple[str, ...]] | None:
    """Return the script that a shell gets with -c or as a here-document, and that script's arguments."""
    for index, word in enumerate(words[1:-1], 1):
        if re.fullmatch(r"-[a-z]*c[a-z]*", word):
            rest = words[index + 2 if words[index + 1] == "--" else index + 1 :] or [""]
            return rest[0], tuple(rest[1:]) or (words[0],)
        if not word.startswith("-") and not words[index - 1].endswith("o"):
            return None
    if statement.heredoc and all(word.startswith("-") for word in words[1:]):
        text, expands = statement.heredoc
        return expand_text(text, scope, heredoc=True) if expands else text, (words[0],)
    return None


def _assign(assignment: Assignment, scope: Scope) -> None:
    name, old = assignment.name, scope.variables.get(assignment.name)
    if isinstance(assignment.value, list):
        kept = () if not assignment.appends else old if isinstance(old, tuple) else (scope.reference(name),)
        scope.set(name, (*kept, *expand_words(assignment.value, scope)))
    elif assignment.value is None or (assignment.appends and not isinstance(old, str)):
        scope.forget(name)
    else:
        scope.set(name, (str(old) if assignment.appends else "") + expand_text(assignment.value, scope))


def _changed_by(statement: Statement) -> list[str]:
    """Return the variables that the statement itself may change."""
    names = [assignment.name for assignment in statement.assignments]
    if statement.kind == "loop":
        names += statement.words
    if statement.text.startswith(("((", "let ", "for ((", "for((")):
        names += re.findall(r"([A-Za-z_]\w*) *(?:\+\+|--|[-+*/]?=(?!=))", statement.text.partition("\n")[0])
    elif re.match(r"(read|mapfile|readarray|getopts|printf -v) ", " ".join(statement.words[:3])):
        names += [word for word in statement.words[1:] if word.isidentifier()]
    return names


def _apply_builtin(name: str, words: list[str], statement: Statement, scope: Scope) -> None:
    """Apply what a builtin such as `unset`, `shift` or `source` does to the variables."""
    scope.forget(*_changed_by(statement))
    if name == "unset":
        scope.variables.update({word: "" for word in words[1:] if word.isidentifier()})
        scope.exported.difference_update(words[1:])
    elif name == "shift" and scope.arguments:
        scope.arguments = scope.arguments[:1] + scope.arguments[2:] if len(words) == 1 else None
    elif name == "set" and any(re.fullmatch(r"-[a-z]*a[a-z]*|allexport", word) for word in words[1:]):
        scope.exports_all = True
    elif name in ("source", ".") and not _ENVIRONMENT_FILE.search(assume_defaults(" ".join(words))):
        for other, value in list(scope.variables.items()):
            is_size_or_address = isinstance(value, str) and re.fullmatch(r"[\d.]+|localhost", as_shell(value))
            if is_size_or_address and not other.startswith("SLURM_"):
                scope.forget(other)
