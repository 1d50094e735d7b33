"""Short, comparable summaries of weights and batches, made from a sample of their elements."""

from __future__ import annotations

import marshal
import math
import zlib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from .readings import Readings

_SKETCH_LENGTH = 16
_ELEMENTS_OF_A_TENSOR = 256
_SMALL_MODEL_TENSORS, _SMALL_MODEL_ELEMENTS = 64, 32_768
_PARTS_OF_A_BATCH = 8
_MAX_ROWS, _ELEMENTS_OF_A_ROW = 4096, 64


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
        trainable = [parameter for parameter in parameters if parameter.requires_grad] or parameters
        small = len(trainable) <= _SMALL_MODEL_TENSORS and sum(map(_size, trainable)) <= _SMALL_MODEL_ELEMENTS
        places = {round(index * (len(trainable) - 1) / (_SKETCH_LENGTH - 1)) for index in range(_SKETCH_LENGTH)}
        chosen = trainable if small else [trainable[place] for place in sorted(places)]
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
            # Uneven factors, because a softmax layer's updates add up to nothing.
            sketch[index % _SKETCH_LENGTH] += sum(elements[::3]) - 0.6 * sum(elements[1::3]) + 0.3 * sum(elements[2::3])
        rounded = [float(f"{value:.9g}") if math.isfinite(value) else None for value in sketch]
        return {"digest": digest(values), "sketch": rounded, **self._facts}


def _size(parameter: Any) -> int:
    return int(parameter.numel())


def _is_a_shard(parameter: Any) -> bool:
    """Whether FSDP, DeepSpeed or Megatron has marked it as a shard."""
    if any(not placement.is_replicate() for placement in getattr(parameter, "placements", ())):
        return True
    marks = ("_is_flat_param", "_fsdp_flattened", "ds_id", "tensor_model_parallel")
    return any(getattr(parameter, mark, False) is not False for mark in marks)
