"""Times the readers against hand-written baselines, on files that it makes in a temporary directory.

    python benchmarks/reading_speed.py [text] [ranks] [large-text] [large-ranks] [memory]

Each measurement runs in a new process, after its imports, with the files in the page cache. The figure is the median
of five for `text` and `ranks`, with the readers run in turn. `large-*` are ten times the size, and need 6 GB of disk.
"""

import importlib
import json
import os
import pkgutil
import platform
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

import hpckit
from hpckit.cli import main as command

LOG_BYTES = 94_000_000
RANKS, STEPS = 1024, 1954
TIMM = re.compile(
    r"(\S+ \S+)  Train: (\d+) \[ *(\d+)/\d+ \( *\d+%\)\]  Loss: +(\S+) \((\S+)\)  Acc@1: +(\S+) \( *(\S+)\)  "
    r"Acc@5: +(\S+) \( *(\S+)\)  Time: (\S+)s, +(\S+)/s  \(.*?\)  LR: (\S+)  Data: (\S+)"
)
TIMM_COLUMNS = [
    *("epoch", "step", "loss", "loss_mean", "accuracy", "accuracy_mean", "accuracy_top5", "accuracy_top5_mean"),
    *("step_time_s", "global_samples_per_s", "lr", "data_time_s"),
]


def write_timm_log(path: Path, size: int) -> None:
    random = np.random.default_rng(0)
    with path.open("w") as file:
        epoch = 0
        while file.tell() < size:
            for step, noise in enumerate(random.random(1251).tolist()):
                stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(1_700_000_000 + (epoch * 1251 + step) // 4))
                loss, top1, seconds = 1 + 6 / (1 + epoch / 20) + noise / 5, min(epoch, 70) + noise, 0.24 + noise / 50
                file.write(
                    f"{stamp}  Train: {epoch} [{step:>4}/1251 ({step / 12.5:>3.0f}%)]  Loss: {loss:>9.6f} "
                    f"({loss + 0.01:>6.4f})  Acc@1: {top1:>7.4f} ({top1:>7.4f})  Acc@5: {top1 + 9:>7.4f} "
                    f"({top1 + 9:>7.4f})  Time: {seconds:.3f}s, {1024 / seconds:>7.2f}/s  (0.250s, 4096.00/s)  "
                    f"LR: {0.1 / (1 + epoch):.3e}  Data: {noise / 50:.3f} (0.011)\n"
                )
            file.write("Test: [  48/48]  Time: 0.412 (0.258)  Loss:  1.9062 (1.9078)  Acc@1: 55.0000 (54.0980)\n")
            epoch += 1


def write_run(path: Path, steps: int) -> None:
    """Write a run directory as `hpckit record` does, with a line in each rank's log."""
    random = np.random.default_rng(0)
    path.mkdir()
    (path / "run.json").write_text(json.dumps({"format": 1, "recorded": True}))
    for rank in range(RANKS):
        host = path / "attempts" / "0" / f"node{rank // 8}"
        host.mkdir(parents=True, exist_ok=True)
        start = {"event": "start", "time": 1.8e9, "rank": rank, "world_size": RANKS, "local_rank": rank % 8}
        end = {"event": "end", "time": 1.9e9, "exit_code": 0, "terminated": False}
        (host / f"rank{rank}-1.jsonl").write_text(f"{json.dumps(start)}\n{json.dumps(end)}\n")
        (host / f"rank{rank}-1.log").write_text(f"rank {rank} is ready\n")
        (host / f"rank{rank}-1.7.events.jsonl").write_text('{"event": "process"}\n{"event": "training"}\n')
        (host / f"rank{rank}-1.7.metrics.jsonl").write_text(
            "".join(
                f'{{"source":"probe","step":{step},"timestamp":{1.8e9 + step / 4 + noise / 99:.6f},'
                f'"loss":{3 / step**0.3 + noise / 9},"samples":32,"lr":0.1,"step_time_s":{0.25 + noise / 99:.6f}}}\n'
                for step, noise in enumerate(random.random(steps).tolist(), 1)
            )
        )


def re_loop(path: str) -> int:
    stamps, rows = [], []
    with open(path) as file:
        for line in file:
            if match := TIMM.match(line):
                stamp, *numbers = match.groups()
                stamps.append(stamp)
                rows.append(tuple(map(float, numbers)))
    frame = pd.DataFrame(rows, columns=TIMM_COLUMNS).assign(timestamp=pd.to_datetime(stamps))
    frame.to_parquet(f"{path}.re.parquet")
    return len(frame)


def collect(path: str) -> int:
    command(["collect", path, "-o", f"{path}.parquet"], standalone_mode=False)
    return int(pa.parquet.read_metadata(f"{path}.parquet").num_rows)


def read_json(path: str) -> int:
    return len(pd.concat([pd.read_json(file, lines=True) for file in Path(path).rglob("*.metrics.jsonl")]))


READERS: dict[str, Callable[[str], int]] = {
    "re_loop": re_loop,
    "collect": collect,
    "read_json": read_json,
    "load": lambda path: len(hpckit.load(path).metrics),
    "load_files": lambda path: len(hpckit.load(f"{path}/attempts/*/*/*.metrics.jsonl").metrics),
    "check": lambda path: len(hpckit.load(path).check().findings),
}


def import_lazy_modules() -> None:
    """Import what hpckit would import on first use, so that only reading is timed."""
    for name in ("api", "checks", "tables"):
        package = importlib.import_module(f"hpckit.{name}")
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)


def measure(name: str, path: Path, cache: Path | str = "off") -> tuple[float, int, float]:
    """Run one reader in a new process. Returns seconds, rows and peak megabytes."""
    Path(f"{path}.parquet").unlink(missing_ok=True)  # or `collect` would first see whether that was edited
    words = [sys.executable, __file__, "--one", name, str(path)]
    printed = subprocess.check_output(words, env={**os.environ, "HPCKIT_CACHE": str(cache)})
    seconds, rows, megabytes = json.loads(printed)
    return seconds, rows, megabytes


def report(title: str, results: dict[str, list[tuple[float, int, float]]]) -> None:
    print(title)
    baseline_s = statistics.median(each[0] for each in next(iter(results.values())))
    for name, measured in results.items():
        times = [each[0] for each in measured]
        seconds, (_, rows, megabytes) = statistics.median(times), measured[0]
        print(
            f"  {name:22}{seconds:7.2f} s ({min(times):.2f} to {max(times):.2f}){baseline_s / seconds:7.1f}x"
            f"{rows:12,} rows{megabytes:7,.0f} MB",
            flush=True,
        )


def text(directory: Path, times: float, repeats: int) -> None:
    write_timm_log(log := directory / "train.log", round(LOG_BYTES * times))
    rounds = [[measure(name, log) for name in ("re_loop", "collect")] for _ in range(repeats)]
    names = ("re loop", "hpckit collect")
    report(
        f"{log.stat().st_size / 1e6:.0f} MB of timm to Parquet",
        dict(zip(names, map(list, zip(*rounds, strict=True)), strict=True)),
    )


def ranks(directory: Path, times: int, repeats: int) -> None:
    write_run(run := directory / "run", STEPS * times)
    results: dict[str, list[tuple[float, int, float]]] = {}
    for _ in range(repeats):
        results.setdefault("read_json and concat", []).append(measure("read_json", run))
        for title, name in (("a run", "load"), ("loose files", "load_files")):
            with tempfile.TemporaryDirectory(dir=directory) as cache:
                for read in ("first", "second"):
                    results.setdefault(f"{title}, {read}", []).append(measure(name, run, cache))
    report(f"{RANKS:,} rank files", results)


def memory(directory: Path) -> None:
    log = directory / "train.log"
    short_lines = "".join(f"step {step} loss {1 / step:.4f}\n" for step in range(1, 50_001))
    for title, piece in (("timm", ""), ("short lines", short_lines), ("one line", "loss 1 [0/" * 100_000)):
        if piece:
            with log.open("w") as file:
                file.writelines([piece] * (10**9 // len(piece)))
        else:
            write_timm_log(log, 10**9)
        seconds, _, megabytes = measure("check", log)
        print(f"check on 1 GB, {title}: {seconds:.1f} s, {megabytes:.0f} MB at the peak", flush=True)


PARTS: dict[str, Callable[[Path], None]] = {
    "text": lambda directory: text(directory, 1, 5),
    "ranks": lambda directory: ranks(directory, 1, 5),
    "large-text": lambda directory: text(directory, 10, 1),
    "large-ranks": lambda directory: ranks(directory, 10, 1),
    "memory": memory,
}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        import_lazy_modules()
        started = time.perf_counter()
        count = READERS[sys.argv[2]](sys.argv[3])
        print(
            json.dumps([time.perf_counter() - started, count, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 977])
        )
    elif set(sys.argv[1:]) - PARTS.keys():
        sys.exit(__doc__)
    else:
        print(
            f"{os.cpu_count()} cores, Python {platform.python_version()}, "
            f"pandas {pd.__version__}, Arrow {pa.__version__}"
        )
        for part in sys.argv[1:] or PARTS:
            with tempfile.TemporaryDirectory() as scratch:
                PARTS[part](Path(scratch))
