"""Reads and writes YAML, and records the file and line of each key for error messages."""

import io
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import RoundTripRepresenter

from hpckit.model import limits
from hpckit.model.errors import HpckitError
from hpckit.model.text import decode

Key = tuple[str | int, ...]

OVERRIDE = "override"  # the origin of a key from the command line
_TOO_LARGE = (
    f"too large; the limits are {limits.MAX_DOCUMENT_DEPTH} levels, and {limits.MAX_DOCUMENT_VALUES:,} values or "
    f"{limits.MAX_DOCUMENT_CHARACTERS >> 20} MB with aliases expanded."
)
_REPLACEMENT_CHARACTER = "\ufffd"
_SURROGATE_PAIR = re.compile(r"[\ud800-\udbff][\udc00-\udfff]")  # as JSON escapes an emoji
_PLAIN_TAG = re.compile(r"tag:yaml.org,2002:[a-z]+|!")
# Text pasted from a web page may have no-break spaces and invisible characters before its values.
_LINE_START = re.compile(r"(?m)^[ \xa0\ufeff\u200b]*(?:-[ \xa0]+)?(?:[\w.-]+:[ \xa0\u200b]*)?")
_REMOVE_INVISIBLE = str.maketrans("\xa0", " ", "\ufeff\u200b")


class Blank(str):
    """`null`, `~` or nothing. It means "not set", except in a parameter or variable, which keep it as typed."""


@dataclass
class Document:
    """Nested dicts and lists whose scalars are all text, so that `3.10`, `007` and `1:30:00` stay as typed."""

    data: dict[str, Any] = field(default_factory=dict)
    origins: dict[Key, str] = field(default_factory=dict)
    path: Path | None = None
    job_dir: Path | None = None  # if it is not the directory of `path`
    extended: tuple[Path, ...] = ()  # the files whose keys it inherits

    def where(self, *key: str | int) -> str:
        """Locate a key for the start of an error message, as in `job.yaml:3: nodes`."""
        origin = str(self.path or "")
        for length in range(1, len(key) + 1):
            origin = self.origins.get(key[:length], origin)
        return ": ".join(part for part in (origin, ".".join(map(str, key))) if part)

    def overridden(self, *key: str) -> bool:
        return self.origins.get(key) == OVERRIDE

    def error(self, key: Key, problem: str) -> HpckitError:
        where = self.where(*key)
        return HpckitError(f"{where}: {problem}" if where else problem)


def read_document(path: Path) -> Document:
    raw = read_limited(path, limits.MAX_DOCUMENT_BYTES)
    text = decode(raw).replace("\r\n", "\n").replace("\r", "\n")
    text = _LINE_START.sub(lambda start: start[0].translate(_REMOVE_INVISIBLE), text)
    has_invalid_bytes = text.count(_REPLACEMENT_CHARACTER) > raw.count(_REPLACEMENT_CHARACTER.encode())
    data, origins = parse_yaml(text, str(path), has_invalid_bytes)
    if not isinstance(data, dict):
        problem = "the file is empty" if not data else "this is not a YAML mapping"
        raise HpckitError(f"{path}:1: {problem}. Write one `key: value` a line.")
    return Document(data, origins, path)


def read_limited(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise HpckitError(f"cannot read {path}: {error.strerror}.") from error
    if len(raw) > max_bytes:
        raise HpckitError(f"{path} is too large: the limit is {max_bytes >> 20} MB. Is it the right file?")
    return raw


def parse_yaml(text: str, source: str, has_invalid_bytes: bool = False) -> tuple[Any, dict[Key, str]]:
    """Parse YAML into its data and the origin of each key. Invalid bytes are an error except in a comment."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _LimitedComposer
    yaml.composer.source = source
    yaml.composer.warn_double_anchors = False  # YAML allows them
    try:
        roots = [root for root in yaml.compose_all(text) if root.value or not isinstance(root, ScalarNode)]
    except YAMLError as error:
        raise HpckitError(_syntax_message(error, text, source)) from error
    except (AssertionError, OverflowError, ValueError) as error:  # ruamel.yaml's, for `%YAML 1.3` and `"\UFFFFFFFF"`
        problem = "a directive or a backslash escape is out of range"
        raise HpckitError(f"{source}: not valid YAML: {problem}. Remove it, or use single quotes.") from error
    if roots[1:]:
        raise HpckitError(f"{source}:{roots[1].start_mark.line + 1}: a second document begins. Remove the `---`.")
    converter = _Converter(source, has_invalid_bytes)
    return (converter.convert(roots[0], ()) if roots else None), converter.origins


def to_yaml(data: dict[str, Any]) -> str:
    yaml = YAML()
    yaml.Representer = _Representer
    yaml.width = 1 << 30
    text = io.StringIO()
    yaml.dump(data, text)
    return text.getvalue()


class _Representer(RoundTripRepresenter):
    def represent_text(self, text: str) -> Any:
        """Quote unprintable text. Unquoted, a no-break space would be removed on reading, and U+0085 end the line."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if text.isprintable() else '"')


_Representer.add_representer(str, _Representer.represent_text)


class _LimitedComposer(Composer):
    """A YAML composer that stops as soon as a limit is exceeded."""

    source = ""
    _values = _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_key = isinstance(parent, MappingNode) and index is None
        if not is_key:
            self._values += 1
        self._depth += 1
        if self._values > limits.MAX_DOCUMENT_VALUES or self._depth > limits.MAX_DOCUMENT_DEPTH + 1:
            raise HpckitError(f"{self.source}:{self.parser.peek_event().start_mark.line + 1}: {_TOO_LARGE}")
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


class _Converter:
    """Converts YAML nodes to dicts, lists and strings, with aliases and merge keys expanded."""

    def __init__(self, source: str, has_invalid_bytes: bool) -> None:
        self._source, self._has_invalid_bytes = source, has_invalid_bytes
        self._values = self._characters = 0
        self.origins: dict[Key, str] = {}

    def convert(self, node: Node, key: Key) -> Any:
        self.origins.setdefault(key, self._at(node))
        self._values += 1
        if self._values > limits.MAX_DOCUMENT_VALUES or len(key) > limits.MAX_DOCUMENT_DEPTH:
            raise HpckitError(f"{self._at(node)}: {_TOO_LARGE}")
        if not _PLAIN_TAG.fullmatch(str(node.tag)):
            raise HpckitError(f"{self._at(node)}: YAML reads a word that starts with ! as a tag. Put it in quotes.")
        if isinstance(node, MappingNode):
            return self._mapping(node, key)
        if isinstance(node, SequenceNode):
            return [self.convert(item, (*key, index)) for index, item in enumerate(node.value)]
        return Blank(node.value) if node.tag == "tag:yaml.org,2002:null" else self._text(node)

    def _text(self, node: Node) -> str:
        self._characters += len(node.value)
        if self._characters > limits.MAX_DOCUMENT_CHARACTERS:
            raise HpckitError(f"{self._at(node)}: {_TOO_LARGE}")
        if self._has_invalid_bytes and _REPLACEMENT_CHARACTER in node.value:
            raise HpckitError(f"{self._at(node)}: this is not UTF-8 text. Save the file as UTF-8.")
        return _SURROGATE_PAIR.sub(lambda pair: pair[0].encode("utf-16", "surrogatepass").decode("utf-16"), node.value)

    def _mapping(self, node: MappingNode, key: Key) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for name_node, value_node in node.value:
            name, at = name_node.value, self._at(name_node)
            if not isinstance(name, str):
                raise HpckitError(f"{at}: YAML reads a value that starts with {{{{ as a mapping. Put it in quotes.")
            if self._text(name_node) in mapping:
                raise HpckitError(f"{at}: '{name}' is given twice, first at {self.origins[(*key, name)]}. Keep one.")
            self.origins[(*key, name)] = at
            mapping[name] = self.convert(value_node, (*key, name))
        merged = mapping.pop("<<", [])  # YAML's merge key
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise HpckitError(f"{self.origins[(*key, '<<')]}: `<<` takes a mapping, like `<<: *defaults`.")
            mapping = other | mapping
        return mapping

    def _at(self, node: Node) -> str:
        return f"{self._source}:{node.start_mark.line + 1}"


def _syntax_message(error: YAMLError, text: str, source: str) -> str:
    problem = getattr(error, "problem", None) or getattr(error, "reason", "cannot be read")
    # A key without its colon is noticed only on the line after it.
    mark = getattr(error, "context_mark" if "expected ':'" in problem else "problem_mark", None)
    index = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
    lines = text.split("\n")
    line = lines[min(index, len(lines) - 1)]
    if isinstance(character := getattr(error, "character", None), int):
        fix = f"Remove the invisible U+{character:04X}, or save the file as UTF-8."
    elif "\t" in line:
        fix = "YAML does not allow this tab; use spaces."
    elif line.startswith("```"):
        fix = "Remove the ``` lines, which belong to the page that this was copied from."
    elif "escape" in problem:
        fix = "Between double quotes a backslash is special; use single quotes."
    elif re.match(r"\s*[\w.-]+(:\S|\s*=)", line):
        fix = "Write `key: value`, with a colon and a space."
    elif "{{" in line or line.count(": ") > 1:
        fix = "Put the value in quotes: it starts with a bracket or holds a colon and a space."
    else:
        fix = "Check the indentation, quotes and brackets here and just above; a title needs a # before it."
    return f"{source}:{index + 1}: not valid YAML: {problem}. {fix}"
