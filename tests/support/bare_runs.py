"""Runs a scenario's ranks under the real probe, but with no launcher, batch script or rank wrapper.

On a machine from `torch_server.forking`, that takes a fraction of a second. It suits a job that only trains and exits.
"""

import itertools
import socket
import subprocess
import time
from pathlib import Path

import yaml
from harness import ROOT, checked
from made_up import MadeUpRun, write_lines

_TIMEOUT_S = 120


def run_bare(job, machine):
    """Run a job whose only options are `--ranks N` and `--set=KEY=VALUE`, and return its outcome."""
    words = [str(word) for word in job.arguments]
    options, command = words[: words.index("--")], words[words.index("--") + 1 :]
    ranks = int([value for name, value in itertools.pairwise(options) if name == "--ranks"][-1])
    assignments = (word.split("=", 2)[1:] for word in options if word.startswith("--set="))
    run = MadeUpRun(ranks=ranks, **{key: yaml.safe_load(value) for key, value in assignments})
    folder = run.path / "attempts" / "0" / "laptop"
    folder.mkdir(parents=True)
    (folder.parent / "command.sh").touch()
    shared = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(_free_port())}
    shared |= {"HPCKIT_RUN_DIR": str(run.path), "PYTHONPATH": str(ROOT / "hpckit" / "runtime" / "startup")}
    started = [_start(machine, command, f"{folder}/rank{rank}-1-1", rank, shared) for rank in range(ranks)]
    try:
        for record, process in started:
            write_lines(record, [{"event": "end", "exit_code": process.wait(_TIMEOUT_S), "time": time.time()}])
    finally:
        for _, process in started:
            process.kill()
    return checked(run.end(max(process.returncode for _, process in started)))


def _start(machine, command, stem, rank, variables):
    place = {"rank": rank, "world_size": int(variables["WORLD_SIZE"]), "local_rank": rank, "node_rank": 0}
    write_lines(Path(f"{stem}.jsonl"), [{"event": "start", "time": time.time(), "pid": 1, **place}])
    variables = {**variables, "RANK": str(rank), "LOCAL_RANK": str(rank), "HPCKIT_RECORD": stem}
    with open(f"{stem}.log", "w") as log:
        return Path(f"{stem}.jsonl"), machine.start(*command, env=variables, stdout=log, stderr=subprocess.STDOUT)


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
