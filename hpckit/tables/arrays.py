"""Saves JSON that has numpy arrays in it, in numpy's own archive format. Reading one executes nothing."""

import json
from typing import Any, BinaryIO

import numpy as np

_ARRAY = "an array"  # the key of the object that stands for one


def write_arrays(file: BinaryIO, value: object) -> None:
    arrays: list[Any] = []

    def set_aside(array: Any) -> object:
        if isinstance(array, np.generic):
            return array.item()
        arrays.append(array)
        return {_ARRAY: len(arrays) - 1}

    text = json.dumps(value, default=set_aside).encode()
    np.savez(file, *arrays, json=np.frombuffer(text, np.uint8))


def read_arrays(file: BinaryIO) -> Any:
    """Read what `write_arrays` wrote. The archive has checksums, so damage raises."""
    with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        return json.loads(
            archive["json"].tobytes(),
            object_hook=lambda each: archive[f"arr_{each[_ARRAY]}"] if _ARRAY in each else each,
        )
