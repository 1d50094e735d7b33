"""Records the files that a rank saves tensors to, and whether those tensors are whole."""

from __future__ import annotations

import contextlib
import math
import re
import stat
from collections import Counter
from collections.abc import Iterator
from io import FileIO
from itertools import islice
from typing import Any

from ...environment import world_size
from ...originals import os
from ...recorder import recorder
from .fingerprints import digest
from .optimizers import parameters_of
from .steps import StepTracker
from .user_code import user_line

_MAX_WRITES_OF_A_LINE, _MAX_WRITES = 16, 128
_MAX_DEPTH, _MAX_LEAVES = 4, 20_000
_NETWORK_FILE_SYSTEM = re.compile(
    r"nfs|lustre|gpfs|beegfs|ceph|cifs|smb|panfs|weka|gluster|orangefs|pvfs|dvs|daos|juicefs|quobyte|afs|virtiofs"
)


class WriteWatch:
    def __init__(self, torch: Any, steps: StepTracker) -> None:
        self._torch = torch
        self._steps = steps
        self._writes: Counter[str | None] = Counter()  # by line
        self._unmoved: dict[str, dict[str, Any]] = {}  # events by path, which a rename may follow

    def written(self, contents: Any, target: Any) -> bool:
        """Record a save, and return whether it went to a file that is worth following."""
        is_stream = not isinstance(target, (str, bytes, os.PathLike))
        # A distributed checkpoint writes its tensors one by one to a stream.
        if sum(self._writes.values()) >= _MAX_WRITES or (is_stream and isinstance(contents, self._torch.Tensor)):
            return False
        path, line = _path_of(target), user_line()
        if path is None or self._writes[line] >= _MAX_WRITES_OF_A_LINE:
            return False
        self._writes[line] += 1
        self._write(path, {"step": recorder.step, "line": line, **self._describe(contents)})
        return True

    def renamed(self, result: object, src: Any = None, dst: Any = None, **directories: Any) -> None:
        if self._unmoved and not isinstance(result, BaseException) and not any(directories.values()):
            event = self._unmoved.pop(os.path.realpath(os.fsdecode(src)), None)
            if event is not None and not event.get("renamed"):
                self._write(os.path.realpath(os.fsdecode(dst)), {**event, "renamed": True})

    def _write(self, path: str, event: dict[str, Any]) -> None:
        with contextlib.suppress(FileNotFoundError):  # another rank may have moved the directory already
            recorder.event("checkpoint_write", path=path, file=_identity(path), **event)
            self._unmoved[path] = event

    def _describe(self, contents: Any) -> dict[str, int]:
        leaves = islice(self._leaves(contents, "", 0), _MAX_LEAVES)
        named = [(name, value) for name, value in leaves if self._is_tensor_with_shape(value)]
        shapes = [_local_shape(tensor) for _, tensor in named]
        sizes = [math.prod(shape) for shape in shapes]
        # Other tensors can be empty by design, such as a quantiser's bounds.
        weights = [size for (name, _), size in zip(named, sizes) if "weight" in name or "bias" in name]
        return {
            "weights": len(weights),
            "empty": weights.count(0),
            "elements": sum(size for (_, tensor), size in zip(named, sizes) if tensor.dtype.is_floating_point),
            "shards": max((_shards(tensor) for _, tensor in named), default=1),
            **self._local_shards(Counter(shapes)),
        }

    def _local_shards(self, saved: Counter[tuple[int, ...]]) -> dict[str, int]:
        """Recognise shards that were saved as plain tensors, by the shapes of those that this rank trains."""
        optimizer = self._steps.optimizer()
        sharded = [each for each in parameters_of(optimizer) if _shards(each) > 1] if optimizer is not None else []
        not_saved = Counter(map(_local_shape, sharded)) - saved
        not_saved_whole = Counter(tuple(each.shape) for each in sharded) - saved
        return {"shards": max(map(_shards, sharded))} if not_saved_whole and not not_saved else {}

    def _leaves(self, value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
        """Yield what nested dicts, lists and modules hold, each with the last part of its key."""
        if isinstance(value, self._torch.nn.Module):
            value = dict(value.named_parameters())
        if depth == _MAX_DEPTH or not (isinstance(value, dict) or type(value) in (list, tuple)):
            yield name.rpartition(".")[2], value
            return
        for key, item in dict.items(value) if isinstance(value, dict) else enumerate(value):
            yield from self._leaves(item, key if type(key) is str else "", depth + 1)

    def _is_tensor_with_shape(self, value: Any) -> bool:
        if not isinstance(value, self._torch.Tensor) or isinstance(
            value, self._torch.nn.parameter.UninitializedTensorMixin
        ):
            return False
        return type(value).__name__ == "ShardedTensor" or not value.is_nested


def _local_shape(tensor: Any) -> tuple[int, ...]:
    return tuple(getattr(tensor, "_local_tensor", tensor).size())


def _shards(tensor: Any) -> int:
    """Return the number of ranks that hold different parts of a tensor."""
    if type(tensor).__name__ == "ShardedTensor":
        return world_size()
    placements = enumerate(getattr(tensor, "placements", ()))
    return math.prod(tensor.device_mesh.size(axis) for axis, placement in placements if not placement.is_replicate())


def _path_of(target: Any) -> str | None:
    """Return the resolved path of a file name or an open file. None for a buffer, a pipe or a device."""
    name = target if isinstance(target, (str, bytes, os.PathLike)) else getattr(target, "name", None)
    if type(name) is int:
        name = f"/proc/self/fd/{name}"
    if not isinstance(name, (str, bytes, os.PathLike)):
        return None
    path = os.path.realpath(os.fsdecode(name))
    with contextlib.suppress(FileNotFoundError):  # another rank may have renamed it
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
    return path


def _identity(path: str) -> str:
    """Return a name that is equal on two ranks only if they mean the same file. A path on a node's own disk is not."""
    directory = os.stat(os.path.dirname(path))
    disk = "network" if _is_on_network(directory.st_dev) else f"{_machine()} {directory.st_dev}"
    return f"{digest(disk):08x}-{directory.st_ino:x}-{digest(os.fsencode(os.path.basename(path))):08x}"


def _is_on_network(device: int) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = (line.partition(" - ") for line in _read("/proc/self/mountinfo").splitlines())
    return any(_NETWORK_FILE_SYSTEM.search(kind.split()[0]) for place, _, kind in mounts if place.split()[2] == number)


def _machine() -> str:
    """Identify the running kernel: containers on one machine have their own host names, and may share its disks."""
    return _read("/proc/sys/kernel/random/boot_id") or os.uname().nodename


def _read(path: str) -> str:
    if not os.access(path, os.R_OK):
        return ""
    with FileIO(path) as file:
        return file.read().decode(errors="replace")
