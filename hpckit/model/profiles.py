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

_APPENDED_KEYS = (("sources",), ("before_modules",), ("modules",), ("setup",), ("container", "mounts"))
_KEY_HINTS = {
    **{option: f"It is an sbatch option: write `sbatch: {{{option}: ...}}`." for option in ("account", "constraint")},
    **{key: f"Write `sbatch: {{{key}: ...}}`, or list it under `queues`." for key in ("partition", "qos")},
    "mpi": "For srun's --mpi, write `srun: {mpi: pmix}`. For launcher mpiexec, the key is 'mpi_flavour'.",
}


class FabricSettings(Section):
    env: dict[VariableName, Text] = {}
    amd_env: dict[VariableName, Text] = {}


def read_site(path: Path) -> Site:
    document = _read_with_parents(path, ())
    document.data.setdefault("name", path.stem)
    return validate(Site, document, _KEY_HINTS).read_from((path, *document.extended))


def read_fabric(name: str) -> FabricSettings:
    files = (directory / "fabrics" / f"{name}.yaml" for directory in folders("site_configs"))
    return validate(FabricSettings, read_document(next(filter(Path.is_file, files))))


def _read_with_parents(path: Path, children: tuple[Path, ...]) -> Document:
    document = read_document(path)
    reference = document.data.pop("extends", Blank())
    if isinstance(document.data.get("container"), str) and document.data["container"]:
        document.data["container"] = {"image": document.data["container"]}
    if isinstance(reference, Blank):
        return document
    if not isinstance(reference, str):
        raise document.error(("extends",), "must be one profile's name or path.")
    chain = (*children, path.resolve())
    if len(chain) >= MAX_PROFILES:
        raise document.error(("extends",), f"more than {MAX_PROFILES} profiles extend one another. Merge some.")
    parent_file = _parent_file(document, path, reference, chain)
    parent = _read_with_parents(parent_file, chain)
    parent.data.pop("name", None)
    origins = parent.origins | document.origins
    return Document(_merge(parent.data, document.data, ()), origins, path, extended=(parent_file, *parent.extended))


def _parent_file(document: Document, path: Path, reference: str, chain: tuple[Path, ...]) -> Path:
    """Find the file that `extends` names. A profile may extend the one of the same name that it shadows."""
    beside = path.parent / os.path.expanduser(reference)
    endings = (".yaml", ".yml")
    named = [directory / f"{reference.lower()}{end}" for directory in folders("site_configs") for end in endings]
    found = [file for file in (beside, *(Path(f"{beside}{end}") for end in endings), *named) if os.path.isfile(file)]
    if not found:
        problem = f"no profile '{reference}'. {suggest(reference, named_files('site_configs'))}"
        raise document.error(("extends",), f"{problem} A path, relative to this file, works too.")
    parent = next((file for file in found if file.resolve() not in chain), None)
    if parent is None:
        raise document.error(("extends",), f"'{reference}' leads back to this profile. Remove one `extends`.")
    return parent


def _merge(parent: dict[str, Any], child: dict[str, Any], at: Key) -> dict[str, Any]:
    merged = dict(parent)
    for name, value in child.items():
        inherited, key = parent.get(name), (*at, name)
        if isinstance(inherited, dict) and isinstance(value, dict) and key != ("recognise",):
            value = _merge(inherited, value, key)
        elif key in _APPENDED_KEYS and inherited and not isinstance(value, Blank | dict):
            value = _as_list(inherited) + _as_list(value)
            if key == ("modules",):
                value = _one_version_each(value)
        merged[name] = value
    return merged


def _one_version_each(modules: list[Any]) -> list[Any]:
    """Keep the last version of each module, in the position of the first."""
    return list({re.sub(r"/v?\d[^/]*$", "", str(module)): module for module in modules}.values())


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, Blank):
        return []
    return value if isinstance(value, list) else [value]
