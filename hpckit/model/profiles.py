"""Reads site profiles, with the profiles that they extend and the settings of their fabric."""

import os
import re
from pathlib import Path
from typing import Any

from hpckit.model.documents import Blank, Document, Key, read_document
from hpckit.model.errors import suggest
from hpckit.model.limits import MAX_PROFILES
from hpckit.model.schema import Section, Text, VariableName, validate
from hpckit.model.search_path import folders, named_files
from hpckit.model.site import Site

_ADDED_TO = (("sources",), ("before_modules",), ("modules",), ("setup",), ("container", "mounts"))
_KEY_HINTS = {
    **{option: f"It is an sbatch option: write `sbatch: {{{option}: ...}}`." for option in ("account", "constraint")},
    **{key: f"Write `sbatch: {{{key}: ...}}`, or list it under `queues`." for key in ("partition", "qos")},
    "mpi": "For srun's --mpi, write `srun: {mpi: pmix}`. For launcher mpiexec, the key is 'mpi_flavour'.",
}


class FabricSettings(Section):
    env: dict[VariableName, Text] = {}
    amd_env: dict[VariableName, Text] = {}


def read_site(path: Path) -> Site:
    document = _with_ancestors(path, ())
    document.data.setdefault("name", path.stem)
    return validate(Site, document, _KEY_HINTS).read_from((path, *document.extended))


def read_fabric(name: str) -> FabricSettings:
    files = (folder / "fabrics" / f"{name}.yaml" for folder in folders("site_configs"))
    return validate(FabricSettings, read_document(next(filter(Path.is_file, files))))


def _with_ancestors(path: Path, descendants: tuple[Path, ...]) -> Document:
    document = read_document(path)
    reference = document.data.pop("extends", Blank())
    if isinstance(document.data.get("container"), str) and document.data["container"]:
        document.data["container"] = {"image": document.data["container"]}
    if isinstance(reference, Blank):
        return document
    if not isinstance(reference, str):
        raise document.error(("extends",), "must be one profile's name or path.")
    lineage = (*descendants, path.resolve())
    if len(lineage) >= MAX_PROFILES:
        raise document.error(("extends",), f"more than {MAX_PROFILES} profiles extend one another. Merge some.")
    parent_file = _parent_file(document, path, reference, lineage)
    parent = _with_ancestors(parent_file, lineage)
    parent.data.pop("name", None)
    origins = parent.origins | document.origins
    return Document(_merged(parent.data, document.data, ()), origins, path, extended=(parent_file, *parent.extended))


def _parent_file(document: Document, path: Path, reference: str, lineage: tuple[Path, ...]) -> Path:
    """A profile may extend the one of its own name that it hides."""
    beside = path.parent / os.path.expanduser(reference)
    endings = (".yaml", ".yml")
    named = [folder / f"{reference.lower()}{end}" for folder in folders("site_configs") for end in endings]
    found = [file for file in (beside, *(Path(f"{beside}{end}") for end in endings), *named) if os.path.isfile(file)]
    if not found:
        problem = f"no profile '{reference}'. {suggest(reference, named_files('site_configs'))}"
        raise document.error(("extends",), f"{problem} A path, relative to this file, works too.")
    parent = next((file for file in found if file.resolve() not in lineage), None)
    if parent is None:
        raise document.error(("extends",), f"'{reference}' leads back to this profile. Remove one `extends`.")
    return parent


def _merged(parent: dict[str, Any], child: dict[str, Any], at: Key) -> dict[str, Any]:
    merged = dict(parent)
    for name, value in child.items():
        inherited, key = parent.get(name), (*at, name)
        if isinstance(inherited, dict) and isinstance(value, dict) and key != ("recognise",):
            value = _merged(inherited, value, key)
        elif key in _ADDED_TO and inherited and not isinstance(value, Blank | dict):
            value = (_with_modules if key == ("modules",) else list.__add__)(_listed(inherited), _listed(value))
        merged[name] = value
    return merged


def _with_modules(inherited: list[Any], own: list[Any]) -> list[Any]:
    """Another version of a module takes its place."""

    def name(module: object) -> str:
        return re.sub(r"/v?\d[^/]*$", "", str(module))

    return list({name(module): module for module in [*inherited, *own]}.values())


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if isinstance(value, Blank) else [value]
