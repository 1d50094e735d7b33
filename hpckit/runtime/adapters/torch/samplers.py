"""Describes how a DataLoader draws its samples, from the attributes of its samplers.

It never iterates one, and asks for a length only where torch does so too: a user's `__len__` may shuffle.
"""

from __future__ import annotations

from typing import Any

from .fingerprints import digest

_MAX_NESTING = 8
_KNOWN_LIBRARIES = ("torch.", "accelerate.", "lightning.", "lightning_fabric.", "pytorch_lightning.")
_RANDOM = {"RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler"}
_SHARD_ATTRIBUTES = (("rank", "num_replicas"), ("process_index", "num_processes"))
_MAX_INDICES = 64


def describe_loader(iterator: Any) -> dict[str, Any]:
    """Return the facts of an `epoch` event that are known before the first batch is drawn."""
    dataset, iterable = iterator._dataset, iterator._dataset_kind != 0
    facts = {"dataset": type(dataset).__name__, "iterable": iterable, "workers": iterator._num_workers, "skip": 0}
    if iterable:
        return facts
    chain = _nested_samplers(iterator._index_sampler)
    skip = sum(_number(sampler, "skip_batches") or 0 for sampler in chain)  # Accelerate's skip_first_batches
    size = _size_of_whole(chain[-1])
    return {
        **facts,
        "samplers": [type(sampler).__name__ for sampler in chain],
        "shuffles": _shuffles(chain),
        "epoch": _first_number(chain, "epoch"),
        "seed": _first_number(chain, "seed"),
        "shards": [shard for sampler in chain if (shard := _shard(sampler, innermost=sampler is chain[-1]))],
        "once_each": size is not None or type(chain[-1]).__name__ == "SubsetRandomSampler",
        "size": size,
        "length": len(chain[0]) + skip if all(map(_is_known, chain)) else None,
        "skip": skip,
        "part": _part_of_larger(dataset, size),
        "names": _names(dataset, size),
        "files": _files(dataset),
    }


def plain_indices(indices: Any) -> Any:
    """Copy the first of a sampler's indices as built-in values. What cannot be read becomes None."""
    if type(indices) in (int, str):
        return indices
    if isinstance(indices, (list, tuple, range)):
        return [plain_indices(each) for each in indices[:_MAX_INDICES]]
    return indices.tolist() if hasattr(indices, "tolist") and getattr(indices, "is_cpu", True) else None


def _attributes(value: Any) -> dict[str, Any]:
    """Return an object's own attributes, without running a property or a `__getattr__`."""
    return vars(value) if type(value).__dictoffset__ else {}


def _number(sampler: Any, name: str) -> int | None:
    value = _attributes(sampler).get(name)
    return value % 2**53 if type(value) is int else None


def _first_number(chain: list[Any], name: str) -> int | None:
    return next((value for value in (_number(sampler, name) for sampler in chain) if value is not None), None)


def _nested_samplers(sampler: Any) -> list[Any]:
    """List a sampler and those that it wraps, the outermost first."""
    chain: list[Any] = []
    while sampler is not None and len(chain) < _MAX_NESTING:
        chain.append(sampler)
        own = _attributes(sampler)
        in_lightning = _attributes(own.get("dataset")).get("_sampler")
        wrapped = (own.get("batch_sampler"), own.get("sampler"), in_lightning)
        sampler = next((each for each in wrapped if each is not None), None)
    return chain


def _is_known(sampler: Any) -> bool:
    """Whether the code that draws its indices and counts them is torch's, Accelerate's or Lightning's."""
    methods = (getattr(type(sampler), name, None) for name in ("__iter__", "__len__"))
    return all(str(getattr(method, "__module__", "")).startswith(_KNOWN_LIBRARIES) for method in methods)


def _class_names(sampler: Any) -> set[str]:
    return {each.__name__ for each in type(sampler).__mro__}


def _shuffles(chain: list[Any]) -> bool | None:
    """Whether a sampler is meant to shuffle. None for one that only has an epoch, and so probably is."""
    flags = [_attributes(sampler).get("shuffle") for sampler in chain]
    if any(flag is True for flag in flags) or any(_RANDOM & _class_names(sampler) for sampler in chain):
        return True
    return None if flags[-1] is None and _number(chain[-1], "epoch") is not None else False


def _shard(sampler: Any, innermost: bool) -> list[int] | None:
    """Return which shard it takes, and of how many. A user's wrapper may only hold copies of those numbers."""
    if innermost or _is_known(sampler):
        for names in _SHARD_ATTRIBUTES:
            index, count = (_number(sampler, name) for name in names)
            if index is not None and count is not None and index < count > 1:
                return [index, count]
    return None


def _size_of_whole(sampler: Any) -> int | None:
    """Return the size of the dataset, if this sampler and its other shards draw each sample of it once."""
    own = _attributes(sampler)
    if not _is_known(sampler) or own.get("replacement") or own.get("_num_samples") is not None:
        return None
    source = own.get("data_source", own.get("dataset"))
    return None if source is None else len(source)


def _part_of_larger(dataset: Any, size: int | None) -> list[int] | None:
    """For a Subset, or slices of arrays: return a number that tells which part it is, its size and the whole's."""
    own = _attributes(dataset)
    if type(dataset).__name__ == "Subset" and hasattr(type(own.get("dataset")), "__len__") and "indices" in own:
        return [digest(plain_indices(own["indices"][:_MAX_INDICES])), len(own["indices"]), len(own["dataset"])]
    values = (value[0] if type(value) is tuple and value else value for value in own.values())
    return next((part for part in map(_slice, values) if part and part[1] == size), None)


def _slice(array: Any) -> list[int] | None:
    """For a tensor or NumPy array that is some rows of another: return its offset, its rows and the other's."""
    kind = type(array).__module__, type(array).__name__
    base = {("torch", "Tensor"): "_base", ("numpy", "ndarray"): "base"}.get(kind)
    whole: Any = getattr(array, base) if base else None
    if not base or type(whole) is not type(array) or not (array.ndim and whole.ndim):
        return None
    offset = array.storage_offset() if base == "_base" else array.ctypes.data - whole.ctypes.data
    return [offset, len(array), len(whole)] if whole.shape[1:] == array.shape[1:] else None


def _names(dataset: Any, size: int | None) -> int | None:
    """Hash some of a dataset's file names or texts, if it lists one for each sample. Folders may differ by node."""
    for value in _attributes(dataset).values():
        if size and type(value) is list and len(value) == size:
            entries = (each[0] if type(each) is tuple and each else each for each in value[:_MAX_INDICES])
            if names := [str(each) for each in entries if type(each) is str or type(each).__name__ == "PosixPath"]:
                return digest([name.rpartition("/")[2] for name in names])
    return None


def _files(dataset: Any) -> int | None:
    """Hash some entries of the list of files that torchvision's and timm's image folders keep."""
    own = _attributes(dataset)
    files = own.get("samples", _attributes(own.get("reader")).get("samples"))
    if type(files) is not list or not files or type(files[0]) is not tuple or type(files[0][0]) is not str:
        return None
    return digest([len(files), plain_indices(files[:: len(files) // _MAX_INDICES + 1])])
