"""Times the fingerprint of a million files beside `du`, and that of a sparse terabyte in one file and in 1,000."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from hpckit.launch.inputs import fingerprint


def timed(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def make_files(directory: Path, count: int, size: int) -> Path:
    for number in range(count):
        folder = directory / str(number // 1000)
        if number % 1000 == 0:
            folder.mkdir(parents=True)
        with open(folder / f"{number}.bin", "wb") as file:
            file.truncate(size)
    return directory


def disk_usage(directory: Path) -> None:
    subprocess.run(["du", "-s", directory], check=True, capture_output=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        many = make_files(Path(temporary, "many"), 1_000_000, 100_000)
        assert fingerprint(many).sizes  # which also fills the cache for both
        ours, theirs = timed(fingerprint, many), timed(disk_usage, many)
        print(f"a million files: {ours:.1f} s, du {theirs:.1f} s: {ours / theirs:.1f}x")
        for count in (1, 1000):
            large = make_files(Path(temporary, str(count)), count, (1 << 40) // count)
            print(f"a terabyte in {count:,}: {timed(fingerprint, large):.1f} s, at a load of {os.getloadavg()[0]:.1f}")
