"""A command that a script would run."""

from dataclasses import dataclass

from hpckit.scripts.launchers import Layer
from hpckit.scripts.shell.syntax import Statement


@dataclass(frozen=True)
class Context:
    """How a command came to be run."""

    top: Statement  # the statement of the script itself that led to it
    origin: Statement | None = None  # the innermost one that stands in the script, and not in a string
    layers: tuple[Layer, ...] = ()
    strings: tuple[tuple[str, Statement], ...] = ()  # each string that was run as shell, and the command in it
    conditional: bool = False  # behind a test that may well be about the job's size
    repeated: bool = False
    background: bool = False


@dataclass(frozen=True, eq=False)
class Command:
    words: list[str]  # the program and its arguments, without the launchers around them
    layers: tuple[Layer, ...]  # those launchers, outermost first
    environment: dict[str, str]
    statement: Statement
    context: Context
    name: str

    @property
    def origin(self) -> Statement:
        return self.context.origin or self.statement

    @property
    def all_words(self) -> list[str]:
        return [*(word for layer in self.layers for word in layer.words), *self.words]

    def layer(self, *kinds: str) -> Layer | None:
        return next((layer for layer in self.layers if layer.kind in kinds), None)
