"""Packs a Python function for the ranks to call."""

import inspect
import json
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpckit.launch.quoting import quote
from hpckit.model.errors import HpckitError, warn
from hpckit.model.job import Job
from hpckit.model.site import Site


@dataclass(frozen=True)
class Call:
    function: Callable[..., object]
    args: Sequence[object]
    params: Mapping[str, object]  # as they were given, not as text

    @property
    def name(self) -> str:
        name = getattr(getattr(self.function, "func", self.function), "__name__", "")
        return name if name.isidentifier() else "function"

    @staticmethod
    def command(job: Job, site: Site) -> str:
        """This Python, unless something may bring another: a centre's nodes can even have other processors."""
        of_job = job.setup or job.container or "PATH" in job.env
        prepared = of_job or site.modules or site.setup or site.container or "PATH" in site.env
        python = quote(sys.executable) if site.discover and not prepared else "python"
        return f'{python} "$HPCKIT_RUN_DIR/runtime/call.py"'

    def pack(self, points: Sequence[Mapping[str, object]]) -> bytes:
        """`points` are the parameters that a sweep adds."""
        import cloudpickle

        keywords = [self._accepted({**self.params, **point}) for point in points or [{}]]
        if unused := sorted(
            {name for point, taken in zip(points, keywords, strict=False) for name in point.keys() - taken.keys()}
        ):
            warn(f"{self.name} takes no '{unused[0]}', so sweeping it changes nothing. Name it as the function does.")
        try:
            return bytes(cloudpickle.dumps((self.function, tuple(self.args), keywords)))
        except Exception as error:
            fix = "Create such things, like open files and locks, inside the function."
            raise HpckitError(f"{self.name} or an argument of it cannot be pickled: {error}. {fix}") from error

    def write(self, folder: Path, packed: bytes, locate: Callable[[Path], Path]) -> None:
        """`locate` says where the job finds a folder of the code: in a snapshot, not where we do."""
        import cloudpickle

        folder.mkdir(0o700)
        (folder / "call.pkl").touch(0o600)  # it holds the function's globals
        (folder / "call.pkl").write_bytes(packed)
        # The job's Python may lack it, and a pickle needs the version that made it.
        original = Path(cloudpickle.__file__).parent
        shutil.copytree(original, folder / "cloudpickle", ignore=shutil.ignore_patterns("__pycache__"))
        own = [str(locate(Path(os.path.abspath(entry)))) for entry in sys.path if not _is_installed(entry)]
        (folder / "python.json").write_text(json.dumps({"version": sys.version_info[:2], "path": own}))

    def _accepted(self, params: dict[str, object]) -> dict[str, Any]:
        """Unused parameters are allowed, as in a command."""
        try:
            signature = inspect.signature(self.function)
        except ValueError:
            return {}
        if not any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
            params = {name: value for name, value in params.items() if name in signature.parameters}
        try:
            signature.bind(*self.args, **params)
        except TypeError as error:
            raise HpckitError(f"{self.name} cannot be called: {error}. Give it `args` or `params` that fit.") from error
        return params


def _is_installed(entry: str) -> bool:
    path = os.path.abspath(entry)
    return "-packages" in path or path.startswith(
        tuple(os.path.join(each, "lib") for each in (sys.prefix, sys.base_prefix))
    )
