"""Short, comparable summaries of weights and batches, made from a sample of their elements."""

from __future__ import annotations

import marshal
import math
import re
import zlib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from .readings import Readings

_SKETCH_LENGTH = 16
_ELEMENTS_OF_A_TENSOR = 256
_SMALL_MODEL_TENSORS, _SMALL_MODEL_ELEMENTS = 64, 32_768
_PARTS_OF_A_BATCH = 8
_MAX_ROWS, _ELEMENTS_OF_A_ROW = 4096, 64
_KINDS_IN_A_PART, _TENSORS_IN_A_PART, _ELEMENTS_OF_A_PARTS_TENSOR = 32, 64, 128

Item = TypeVar("Item")


def digest(values: object) -> int:
    """Hash the values' bytes: a sum computed by torch would change with the number of threads."""
    return zlib.crc32(marshal.dumps(values, 2))  # type: ignore[arg-type]


def arrays_in(batch: Any, depth: int = 0) -> Iterator[Any]:
    """Yield the tensors and arrays in a batch, in order."""
    if isinstance(batch, (list, tuple, Mapping)):
        for item in islice(batch.values() if isinstance(batch, Mapping) else batch, 64 if depth < 4 else 0):
            yield from arrays_in(item, depth + 1)
    elif getattr(batch, "shape", None):
        yield batch


class BatchSample(NamedTuple):
    tensors: list[Any]
    rows: Any  # a few elements of each sample in the first tensor


def tensors_in(batch: Any) -> list[Any]:
    """List the first few tensors in a batch."""
    return list(islice((array for array in arrays_in(batch) if hasattr(array, "is_cuda")), _PARTS_OF_A_BATCH))


def digest_each(samples: list[Any]) -> list[int]:
    """Hash each of these samples on its own. One that could not be taken gives 0."""
    return [0 if sample is None else digest(Readings.elements(sample)) for sample in samples]


def sample_batch(readings: Readings, batch: Any) -> list[BatchSample]:
    tensors = tensors_in(batch)
    if not tensors:
        return []
    rows = readings.sample_rows(tensors[0], _ELEMENTS_OF_A_ROW) if tensors[0].shape[0] <= _MAX_ROWS else None
    return [BatchSample([readings.sample(tensor, 4 * _ELEMENTS_OF_A_TENSOR) for tensor in tensors], rows)]


def digest_batch(batches: list[BatchSample]) -> int | None:
    samples = [sample for batch in batches for sample in batch.tensors]
    if not samples or any(sample is None for sample in samples):
        return None
    return digest([Readings.elements(sample) for sample in samples])


def digest_rows(batches: list[BatchSample]) -> int | None:
    """Sum the rows' hashes, so that all ranks add up to the same however a global batch was split."""
    if not batches or any(batch.rows is None for batch in batches):
        return None
    return sum(digest(row) for batch in batches for row in Readings.elements(batch.rows))


class WeightSample:
    """All of a small model; of a large one, the same few elements of the same few tensors on every rank."""

    def __init__(self, readings: Readings, parameters: list[Any]) -> None:
        trainable, chosen, small = _choose(parameters)
        limit = _SMALL_MODEL_ELEMENTS if small else _ELEMENTS_OF_A_TENSOR
        self._samples = [sample for sample in (readings.sample(each, limit) for each in chosen) if sample is not None]
        self._facts = {
            "complete": small and len(self._samples) == len(chosen),
            "shapes": digest([len(trainable), *(tuple(parameter.shape) for parameter in chosen)]),
            "sharded": any(map(_is_a_shard, chosen)),
            "sparse": any(getattr(parameter.grad, "is_sparse", False) for parameter in chosen),
        }

    def describe(self) -> dict[str, Any] | None:
        """Return the fingerprint: `digest` tells whether anything differs, and `sketch` by roughly how much."""
        values = [Readings.elements(sample) for sample in self._samples]
        if not values:
            return None
        sketch = [0.0] * min(len(values), _SKETCH_LENGTH)
        for index, elements in enumerate(values):
            sketch[index % _SKETCH_LENGTH] += _weighted_sum(elements)
        return {"digest": digest(values), "sketch": _rounded(sketch), **self._facts}


def sketched_names(parameters: list[Any], names: Mapping[int, str]) -> list[str]:
    """Say which parameters stand behind each number of a `WeightSample`'s sketch. `names` are by their ids."""
    chosen = [names.get(id(each), "?") for each in _choose(parameters)[1]]
    return [" or ".join(chosen[index::_SKETCH_LENGTH]) for index in range(min(len(chosen), _SKETCH_LENGTH))]


class PartSample:
    """A few elements of some parameters, with one number of the sketch for each kind of them."""

    def __init__(self, readings: Readings, kinds: list[list[Any]]) -> None:
        present = ([each for each in kind if each is not None] for kind in kinds)
        self._samples = [[readings.sample(each, _ELEMENTS_OF_A_PARTS_TENSOR) for each in kind] for kind in present]

    def describe(self) -> dict[str, Any] | None:
        kinds = [[Readings.elements(each) for each in kind if each is not None] for kind in self._samples]
        sketch = _rounded([sum(map(_weighted_sum, kind)) for kind in kinds])
        return {"digest": digest(kinds), "sketch": sketch} if any(kinds) else None


def spread_by_kind(names: list[str]) -> dict[str, list[str]]:
    """Choose the parameters to sample. Of many, take some of each kind, such as `layers.*.norm.weight`."""
    if len(names) <= _KINDS_IN_A_PART:
        return {name: [name] for name in names}
    by_kind: dict[str, list[str]] = {}
    for name in names:
        by_kind.setdefault(re.sub(r"(?<![^.])\d+(?![^.])", "*", name), []).append(name)
    kinds = _spread(list(by_kind), _KINDS_IN_A_PART)
    chosen = {kind: _spread(by_kind[kind], _TENSORS_IN_A_PART // len(kinds)) for kind in kinds}
    return {kind if len(members) > 1 else members[0]: members for kind, members in chosen.items()}


def _spread(items: list[Item], count: int) -> list[Item]:
    """Pick up to `count` evenly spread items, with the first and the last."""
    return [items[place] for place in sorted({round(index * (len(items) - 1) / (count - 1)) for index in range(count)})]


def _choose(parameters: list[Any]) -> tuple[list[Any], list[Any], bool]:
    """Return the trainable parameters, those to sample, and whether the model is so small that this is all of it."""
    trainable = [parameter for parameter in parameters if parameter.requires_grad] or parameters
    small = len(trainable) <= _SMALL_MODEL_TENSORS and sum(map(_size, trainable)) <= _SMALL_MODEL_ELEMENTS
    return trainable, trainable if small else _spread(trainable, _SKETCH_LENGTH), small


def _weighted_sum(elements: list[float]) -> float:
    # Uneven factors, because a softmax layer's updates add up to nothing.
    return sum(elements[::3]) - 0.6 * sum(elements[1::3]) + 0.3 * sum(elements[2::3])


def _rounded(sketch: list[float]) -> list[float | None]:
    return [float(f"{value:.9g}") if math.isfinite(value) else None for value in sketch]


def _size(parameter: Any) -> int:
    return int(parameter.numel())


def _is_a_shard(parameter: Any) -> bool:
    """Whether FSDP, DeepSpeed or Megatron has marked it as a shard."""
    placements = enumerate(getattr(parameter, "placements", ()))  # FSDP may be there only for its mixed precision
    if any(not placement.is_replicate() and parameter.device_mesh.size(axis) > 1 for axis, placement in placements):
        return True
    marks = ("_is_flat_param", "_fsdp_flattened", "ds_id", "tensor_model_parallel")
    return any(getattr(parameter, mark, False) is not False for mark in marks)
