"""The field types that job files and site profiles share, and validation with readable error messages."""

import re
import shlex
import typing
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from hpckit.model import units
from hpckit.model.documents import Blank, Document, Key
from hpckit.model.errors import HpckitError, suggest
from hpckit.model.limits import MAX_NUMBER, MAX_RANKS

NO_IMAGE = "none"
_MAX_ERRORS = 10
_TYPE_PROBLEMS = {
    "int": "must be a whole number",
    "float": "must be a number",
    "finite": "must be a number",
    "bool": "must be true or false",
    "string": "must be a single value; put it in quotes if it is meant as text",
    "dict": "must be a mapping, like {name: value}",
    "model": "must be a mapping, like {name: value}",
    "list": "must be a list, like [first, second]",
}


class Section(BaseModel):
    """A mapping in a job file or profile."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {
            key: value for key, value in data.items() if key not in cls.model_fields or not isinstance(value, Blank)
        }


def _text(value: str) -> str:
    if "\0" in value:
        raise ValueError("holds a NUL character, which no program can be given. Remove it.")
    if half := re.search(r"[\ud800-\udc7f\udd00-\udfff]", value):  # the rest encode a file name's bytes
        raise ValueError(f"holds U+{ord(half[0]):X}, which is half a character. Write the character itself.")
    return str.__str__(value)  # a `Blank` becomes a plain string


def _one_line(value: str) -> str:
    if re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", value):
        raise ValueError("must be one line of printable text.")
    return value


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"'{value}' is not {what}.")
        return value

    return AfterValidator(check)


def _option_name(name: str) -> str:
    return name.lstrip("-").replace("_", "-")


def _no_duplicate_options(options: Any) -> Any:
    spellings: dict[str, str] = {}
    for name in options if isinstance(options, dict) else ():
        if (first := spellings.setdefault(_option_name(name), name)) != name:
            raise ValueError(f"'{first}' and '{name}' are the same option. Keep one.")
    return options


def _option_value(value: str) -> str:
    """Normalise a flag to `true` or `false`. Slurm's own `yes` and `no` stay values."""
    return {"": "true", "true": "true", "false": "false"}.get(value.lower(), value)


def _gpu_bind(value: str) -> str:
    return {"false": "none", "no": "none", "off": "none", "yes": "true", "on": "true"}.get(value.lower(), value.lower())


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_words(value: Any) -> Any:
    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"cannot be split into words: {str(error).lower()}.") from error


def normalize_choice(value: Any) -> Any:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


Text = Annotated[str, AfterValidator(_text)]
Line = Annotated[str, AfterValidator(_one_line)]
Count = Annotated[int, Field(ge=1, le=MAX_NUMBER)]
RankCount = Annotated[int, Field(ge=1, le=MAX_RANKS)]
CountOrZero = Annotated[int, Field(ge=0, le=MAX_RANKS)]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]
Lines = Annotated[list[Line], BeforeValidator(_as_list)]
Words = Annotated[list[Line], BeforeValidator(_as_words)]
AnyCase = BeforeValidator(normalize_choice)
Launcher = Annotated[Literal["srun", "torchrun", "mpiexec", "per-node"], AnyCase]
Share = Annotated[Literal["none", "group"], AnyCase]
GpuBind = Annotated[Line, AfterValidator(_gpu_bind)]
Seconds = Annotated[
    int, BeforeValidator(lambda value: units.parse_time_s(str(value))), PlainSerializer(units.format_time)
]
Megabytes = Annotated[
    int, BeforeValidator(lambda value: units.parse_memory_mb(str(value))), PlainSerializer(units.format_memory)
]
VariableName = Annotated[str, _matching(r"[A-Za-z_][A-Za-z0-9_]*", "a variable name: use letters, digits and _")]
ParameterName = Annotated[str, _matching(r"[^\W\d][\w.-]*", "a parameter name: use letters, digits, _, . and -")]
OptionName = Annotated[
    str, AfterValidator(_option_name), _matching(r"[a-z][a-z0-9-]+", "the long name of a Slurm option, such as qos")
]
Options = Annotated[
    dict[OptionName, Annotated[Line, AfterValidator(_option_value)]], BeforeValidator(_no_duplicate_options)
]


class Container(Section):
    """A container to run the ranks in. A profile may leave out the image, and only say how its site runs one."""

    image: Line | None = None
    runtime: Annotated[Literal["apptainer", "singularity", "pyxis", "shifter"], AnyCase] = "apptainer"
    mounts: Lines = []
    gpus: bool = True
    options: Words = []
    entry: Words = []
    annotations: dict[Line, Line] = {}


def _from_image_name(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return {"image": NO_IMAGE if value.lower() in (NO_IMAGE, "false", "no", "off") else value}


ContainerOrImage = Annotated[Container, BeforeValidator(_from_image_name)]


class SchedulerTraits(typing.NamedTuple):
    """The few facts about a scheduler that code below `hpckit.schedulers` needs."""

    job_id: str  # a regular expression for its job ids, which become arguments of its commands
    one_machine: bool = False  # it has no queues, and all of a job's nodes are this machine
    supervised: bool = False  # a process of hpckit's runs its jobs, and records how they end


SchedulerName = Literal["slurm", "local"]
# Without a profile that recognises the machine, the first that can be reached is used.
SCHEDULERS: dict[str, SchedulerTraits] = {
    "slurm": SchedulerTraits(job_id="[0-9]{1,10}(_[0-9]{1,10})?"),
    "local": SchedulerTraits(job_id="[0-9]{1,9}", one_machine=True, supervised=True),
}
AnySection = TypeVar("AnySection", bound=Section)


def validate(schema: type[AnySection], document: Document, key_hints: dict[str, str] | None = None) -> AnySection:
    """Validate a document, or raise an error with a line for each mistake. `key_hints` has advice for unknown keys."""
    try:
        return schema.model_validate(document.data)
    except ValidationError as error:
        # A misspelt key also makes the correct one missing. Report only the misspelling.
        details = [detail for detail in error.errors() if detail["type"] != "missing"] or error.errors()
        lines = []
        for detail in details[:_MAX_ERRORS]:
            key = tuple(part for part in detail["loc"] if part != "[key]")
            lines.append(str(document.error(key, _explain(detail, schema, key, key_hints or {}))))
        if len(details) > _MAX_ERRORS:
            lines.append(f"and {len(details) - _MAX_ERRORS:,} more")
        raise HpckitError("\n".join(lines)) from None


def _explain(detail: ErrorDetails, schema: type[Section], key: Key, key_hints: dict[str, str]) -> str:
    kind, found, context = detail["type"], detail["input"], detail.get("ctx", {})
    if kind == "extra_forbidden":
        hint = key_hints.get(".".join(map(str, key)).replace("_", "-"))
        return f"unknown key. {hint or suggest(str(key[-1]), _section_at(schema, key[:-1]).model_fields)}"
    if kind == "missing":
        return "this key is required. Add it."
    if kind == "value_error":
        return str(context["error"])
    if kind == "literal_error":
        choices = re.findall(r"'([^']+)'", context["expected"])
        return f"'{found}' is not supported. {suggest(str(found), choices)}"
    if kind == "greater_than_equal":
        return f"must be at least {context['ge']}, not {found}."
    if kind == "less_than_equal":
        return f"{found!s:.60} is too large: the limit is {context['le']:,}."
    problem = _TYPE_PROBLEMS.get(kind.partition("_")[0], detail["msg"].lower())
    return f"{problem}. Found {found!r:.60}."


def _section_at(schema: type[Section], key: Key) -> type[Section]:
    for part in key:
        field = schema.model_fields.get(str(part))
        schema = (_section_in(field.annotation) if field else None) or schema
    return schema


def _section_in(annotation: Any) -> type[Section] | None:
    if typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, typing.get_args(annotation))), None)
