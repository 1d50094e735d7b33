"""Looks up templates, site profiles and jobs by name, and renders templates."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpckit.model.errors import HpckitError, warn

if TYPE_CHECKING:
    import jinja2

PACKAGE = Path(__file__).resolve().parent.parent
# The wheel puts the three directories inside the package; a checkout has them beside it.
_SHIPPED = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parent


def search_directories(kind: str) -> list[Path]:
    """List the existing directories named `kind`, in order of precedence."""
    configuration = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "hpckit"
    extra = [Path(entry).expanduser() for entry in os.environ.get("HPCKIT_PATH", "").split(os.pathsep) if entry]
    project = [Path.cwd()] if os.path.isdir(kind) and _is_trusted(Path.cwd() / kind) else []
    roots = (*project, configuration, *extra, _SHIPPED)
    return [root.absolute() / kind for root in roots if os.path.isdir(root / kind)]


@functools.cache  # so that it warns once
def _is_trusted(directory: Path) -> bool:
    """Distrust a directory inside a run: templates are code, and reading a run must execute nothing of it."""
    run = next((parent for parent in directory.parents if os.path.lexists(parent / "run.json")), None)
    if run is not None:
        warn(f"skipping {directory}, which is inside the run {run}. To use it, set HPCKIT_PATH=.")
    return run is None


def named_files(kind: str) -> dict[str, Path]:
    """Find `NAME.yaml` and `NAME/job.yaml` in the directories named `kind`, by name."""
    found: dict[str, Path] = {}
    for directory in search_directories(kind):
        for path in sorted([*directory.glob("*.yaml"), *directory.glob("*.yml"), *directory.glob("*/job.yaml")]):
            if not path.name.startswith("."):
                found.setdefault(path.stem if path.parent == directory else path.parent.name, path)
    return found


def named_jobs() -> dict[str, Path]:
    """Find the named jobs, including `DIRECTORY/NAME` for job files that share a directory of programs."""
    found = named_files("jobs")
    for directory in search_directories("jobs"):
        for path in sorted([*directory.glob("[!.]*/[!.]*.yaml"), *directory.glob("[!.]*/[!.]*.yml")]):
            if path.name != "job.yaml":
                found.setdefault(f"{path.parent.name}/{path.stem}", path)
    return found


def render_template(name: str, configure: Callable[["jinja2.Environment"], None], /, **values: Any) -> str:
    """Render a template from the search path. `*.html.j2` templates escape their values.

    `configure` adds the caller's filters to the environment. It is a module-level function, as it keys a cache.
    """
    import jinja2

    try:
        return _environment(tuple(search_directories("templates")), configure).get_template(name).render(**values)
    except jinja2.TemplateError as error:
        where = f"{error.filename}:{error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else "a template"
        raise HpckitError(f"{where}: {error.message}. Correct your template, or remove it to use hpckit's.") from error


@functools.cache  # a sweep renders many scripts
def _environment(
    directories: tuple[Path, ...], configure: Callable[["jinja2.Environment"], None]
) -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(directories),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        optimized=False,  # it costs more than it saves in one rendering
    )
    configure(environment)
    return environment
