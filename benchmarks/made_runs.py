"""Writes runs of any size in format 1, from the records of one real rank of a small DDP job."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hpckit
from hpckit.runtime.adapters.torch.weights import is_due

REAL = Path(__file__).parent.parent / "tests" / "recordings" / "set_epoch"
RANKS_PER_NODE = 8
DISTINCT_FILES = 8  # the other ranks' metrics are hard links to these, which spares the disk
STEP_S = 0.25


def _records(pattern: str) -> list[dict]:
    return [json.loads(line) for line in next(REAL.glob(f"attempts/0/{pattern}")).read_text().splitlines()]


def _lines(records: Iterator[dict] | list[dict]) -> str:
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


WRAPPER, EVENTS, BATCH = map(_records, ("*/rank1-*-0.jsonl", "*/rank1-*.events.jsonl", "batch.jsonl"))
BATCH[0] = {"event": "start", "time": BATCH[0]["time"]}  # with no job to ask about, a run that has no end is running
START = WRAPPER[0]["time"]


def metrics_text(first: int, last: int, seed: int) -> str:
    """Return the probe's rows for a range of steps. As in a real run, only some have a compute time."""
    rows = []
    for step, noise in enumerate(np.random.default_rng([seed, first]).random(last - first + 1).tolist(), first):
        is_timed = step < 64 or step % (7 if step < 780 else 13 if step < 1860 else 31) == 1
        own = f'"own_time_s":{0.2 + noise / 99:.7f},' if is_timed else ""
        rows.append(
            f'{{"source":"probe","step":{step},"timestamp":{START + step * STEP_S + noise / 99:.7f},"samples":8,'
            f'"step_time_s":{STEP_S + noise / 99:.7f},{own}"data_time_s":{noise / 999:.7f},'
            f'"loss":{3 / step**0.3 + noise / 99},"lr":0.03}}\n'
        )
    return "".join(rows)


def _events(steps: int, ranks: int) -> list[dict]:
    first = next(event for event in EVENTS if event["event"] == "weights" and event["step"] == 1)
    events = [event for event in EVENTS if event["event"] not in ("weights", "exit")]
    for step in filter(is_due, range(steps)):
        sample = first["optimizer"] | {"digest": step, "sketch": [x + step / 7 for x in first["optimizer"]["sketch"]]}
        counts = {"time": START + step * STEP_S, "step": step, "applied": step, "collectives": step + 6}
        events.append(
            first | counts | {"optimizer": sample, "models": [first["models"][0] | sample | {"group": [0, ranks]}]}
        )
    return [*events, {"event": "exit", "time": START + steps * STEP_S, "step": steps, "rows": steps}]


def _as_rank(record: dict, rank: int, ranks: int) -> dict:
    node, local_rank = divmod(rank, RANKS_PER_NODE)
    own = {"rank": rank, "world_size": ranks, "local_rank": local_rank, "node_rank": node, "group_rank": node}
    own |= {"host": f"node{node:04}", "time": record["time"] + rank * 1e-6}
    own["cpus"] = [local_rank] if record["event"] == "placement" else str(local_rank)
    if record["event"] == "batch":
        own |= {name: record[name] ^ rank for name in ("loader", "model", "loader_rows", "model_rows")}
    if record["event"] == "epoch":
        own |= {"shards": [[rank, ranks]], "size": 160 * ranks, "order": [each ^ rank for each in record["order"]]}
        own["tensors"] = [[each ^ rank for each in batch] for batch in record["tensors"]]
    return {name: own.get(name, value) for name, value in record.items()}


def write_attempt(run: Path, ranks: int, steps: int) -> None:
    """Write the ranks' files. Rank 0 also prints every tenth step."""
    attempt, events, distinct = run / "attempts" / "0", _events(steps, ranks), []
    attempt.mkdir(parents=True)
    (attempt / "batch.jsonl").write_text(_lines(BATCH))
    printed = "".join(f"step {step} loss {3 / step**0.3:.4f}\n" for step in range(10, steps, 10))
    for rank in range(ranks):
        stem = attempt / f"node{rank // RANKS_PER_NODE:04}" / f"rank{rank}-1-1"
        stem.parent.mkdir(exist_ok=True)
        Path(f"{stem}.jsonl").write_text(_lines(_as_rank(each, rank, ranks) for each in WRAPPER))
        Path(f"{stem}.7.events.jsonl").write_text(_lines(_as_rank(each, rank, ranks) for each in events))
        Path(f"{stem}.log").write_text("" if rank else printed)
        metrics = Path(f"{stem}.7.metrics.jsonl")
        if rank < DISTINCT_FILES:
            metrics.write_text(metrics_text(1, steps, rank))
            distinct.append(metrics)
        else:
            os.link(distinct[rank % DISTINCT_FILES], metrics)


def _write_plan(directory: Path, run: Path, ranks: int) -> None:
    layout = {"nodes": -(-ranks // RANKS_PER_NODE), "ranks_per_node": min(ranks, RANKS_PER_NODE), "run_dir": str(run)}
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "plan.json").write_text(json.dumps(json.loads((REAL / "plan.json").read_text()) | layout))


def write_run(run: Path, ranks: int, steps: int) -> None:
    _write_plan(run, run, ranks)
    for name in ("run.json", "job.yaml", "site.yaml"):
        shutil.copy(REAL / name, run)
    write_attempt(run, ranks, steps)


def write_small_runs(folder: Path, count: int) -> None:
    """Write copies of the real run, each with the scripts that a submission adds."""
    submitted = hpckit.submit(site="local", command="true", run_dir=folder.with_name("submitted")).wait().path
    for number in range(count):
        run = folder / f"run{number}"
        shutil.copytree(REAL, run)
        _write_plan(run, run, 2)
        for script in submitted.glob("*.sh"):
            os.link(script, run / script.name)
        (run / "job.sbatch").write_text((submitted / "job.sbatch").read_text().replace(str(submitted), str(run)))


def write_sweep(sweep: Path, count: int) -> None:
    """Write a sweep whose points have all completed."""
    _write_plan(sweep / "variants" / "0", sweep, 2)
    for name in ("run.json", "job.yaml", "site.yaml", "code.sha256"):
        shutil.copy(REAL / name, sweep)
    points = [{"variant": 0, "values": {"params.seed": str(number)}} for number in range(count)]
    (sweep / "sweep.json").write_text(json.dumps({"format": 1, "points": points}))
    for number in range(count):
        shutil.copytree(REAL / "attempts", sweep / f"{number:0{len(str(count - 1))}}" / "attempts")


def make_live(run: Path) -> None:
    """Take away all records of a run's end."""
    for file in (run / "attempts/0/batch.jsonl", *run.glob("attempts/0/*/*-1-1.jsonl"), *run.rglob("*.events.jsonl")):
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:-1]))


def append_steps(run: Path, first: int, last: int) -> None:
    for rank in range(DISTINCT_FILES):
        with next(run.glob(f"attempts/0/node0000/rank{rank}-*.metrics.jsonl")).open("a") as file:
            file.write(metrics_text(first, last, rank))
