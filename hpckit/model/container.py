"""The `container` key of job files and profiles."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from hpckit.model.schema import AnyCase, Line, Lines, Section, Words

NO_IMAGE = "none"
CLEAR_THE_ENVIRONMENT = ("--cleanenv", "-e", "--containall", "-C", "--compat", "--clearenv", "-E")


class Container(Section):
    """A container to run the ranks in. A profile may leave out the image, and only say how its site runs one."""

    image: Line | None = None
    runtime: Annotated[Literal["apptainer", "singularity", "pyxis", "shifter"], AnyCase] = "apptainer"
    mounts: Lines = []
    gpus: bool = True
    options: Words = []
    entry: Words = []


def _from_image_name(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return {"image": NO_IMAGE if value.lower() in (NO_IMAGE, "false", "no", "off") else value}


ContainerOrImage = Annotated[Container, BeforeValidator(_from_image_name)]
