"""Run directories written by hand, for what real processes are too slow or too orderly to give."""

import json
from pathlib import Path

import hpckit
from hpckit.api.submission import draft
from hpckit.launch.preparation import prepared_run

START = 1_800_000_000.0


def write_lines(path, records):
    with path.open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def probed(losses, seconds=0.1, samples=8):
    rows = [{"source": "probe", "step": step, "loss": loss} for step, loss in enumerate(losses, 1)]
    return [
        {**row, "timestamp": START + row["step"] * seconds, "step_time_s": seconds, "samples": samples} for row in rows
    ]


def logged(step, split="train", **metrics):
    return {"source": "api", "split": split, "step": step, "timestamp": START + step, **metrics}


class MadeUpRun:
    def __init__(self, name="run", ranks=2, site="local", **keys):
        made = draft(None, [] if "command" in keys else ["python", "train.py"], site, name, {"ranks": ranks, **keys})
        with prepared_run(made.job, made.site, made.plan, made.script):
            self.path, self.size, self.attempt, self.processes = Path(name).absolute(), ranks, 0, 0

    def rank(
        self, rank, rows=(), group="planned", exit_code=0, terminated=False, ended=100, log="", events=(), **start
    ):
        """`group` is the library's (rank, world size), or None for no process group."""
        self.processes += 1
        folder = self.path / "attempts" / str(self.attempt) / f"host{rank // 2}"
        folder.mkdir(parents=True, exist_ok=True)
        stem = f"{folder}/rank{rank}-{self.processes}-1"
        place = {"rank": rank, "world_size": self.size, "local_rank": rank % 2, "node_rank": rank // 2}
        end = {"event": "end", "time": START + ended, "exit_code": exit_code, "terminated": terminated}
        write_lines(Path(f"{stem}.jsonl"), [{"event": "start", "time": START, "pid": 1, **place, **start}, end])
        Path(f"{stem}.log").write_text(log)
        said = [{"event": "process", "time": START, "pid": 100 + self.processes, **place}]
        if group:
            library_rank, size = (rank, self.size) if group == "planned" else group
            said.append({"event": "group", "rank": library_rank, "world_size": size, "backend": "gloo"})
        if any(row["source"] == "probe" for row in rows):
            said.append({"event": "training", "other_libraries": []})
        write_lines(Path(f"{stem}.7.events.jsonl"), [*said, *events])
        write_lines(Path(f"{stem}.7.metrics.jsonl"), rows)
        return self

    def all_ranks(self, rows=(), **how):
        for rank in range(self.size):
            self.rank(rank, rows, **how)
        return self

    def end(self, exit_code=0):
        write_lines(
            self.path / "attempts" / str(self.attempt) / "batch.jsonl", [{"event": "end", "exit_code": exit_code}]
        )
        self.attempt += 1
        return hpckit.load(self.path)


def finding(run, name):
    (found,) = (finding for finding in run.check().findings if finding.id == name)
    return found
