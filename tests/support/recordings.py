"""Real runs, kept in tests/recordings/ so that a test can check them without starting a job.

`open_recording(name)` gives a test its own copy of one. `make record` makes those of scenarios.py again, and
`python tests/support/recordings.py RUN NAME` saves any other run, on the machine where it ran.
"""

import json
import re
import shutil
import socket
import sys
from pathlib import Path

from harness import ROOT

import hpckit

RECORDINGS = ROOT / "tests" / "recordings"
_KEPT = ("run.json", "plan.json", "submission.json", "job.yaml", "site.yaml", "code.sha256", "*.out", "attempts/**/*")
_WRAPPER_NAME = re.compile(r"((?:rank|node)\d+)-\d+-\d+")
_SITE_PACKAGES = re.compile(r"/[\w./-]*?(/lib/python[\d.]+/site-packages)")
_PID_IN_FILE_NAME = re.compile(r"\.(\d+)\.")


def open_recording(name):
    """Copy a recording into the current directory, and load the copy."""
    shutil.copytree(RECORDINGS / name, name)
    return hpckit.load(name)


def save_recording(run_dir, name):
    """Save what is needed to read a finished run, without this machine's paths and host name."""
    run_dir, target = Path(run_dir).absolute(), RECORDINGS / name
    expected = _verdicts(run_dir)
    files = sorted(file for pattern in _KEPT for file in run_dir.glob(pattern) if _is_needed(file))
    replacements = _neutral_paths(run_dir, name) | _stable_wrapper_names(files)

    def rewrite(text):
        text = _SITE_PACKAGES.sub(r"/home/user/venv\1", text)
        for old in sorted(replacements, key=len, reverse=True):
            text = text.replace(old, replacements[old])
        return re.sub(rf"(?<![\w-]){re.escape(socket.gethostname())}(?![\w-])", "laptop", text)

    shutil.rmtree(target, ignore_errors=True)
    for file in files:
        copy = target / rewrite(str(file.with_name(_with_stable_pid(file)).relative_to(run_dir)))
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(rewrite(file.read_bytes().decode(errors="surrogateescape")).encode(errors="surrogateescape"))
    manifest = json.loads((target / "run.json").read_text())
    manifest.pop("written", None)  # the sizes of files that were left out or rewritten
    (target / "run.json").write_text(json.dumps(manifest, indent=1) + "\n")
    assert _verdicts(target) == expected, "the recording is judged differently from its run"


def _is_needed(file):
    if not file.is_file() or file.name == "setup.sh":
        return False
    return file.stat().st_size > 0 or file.suffix not in (".txt", ".sha256")


def _verdicts(run_dir):
    return [(finding.id, finding.status, finding.ranks) for finding in hpckit.load(run_dir).check().findings]


def _neutral_paths(run_dir, name):
    plan = json.loads((run_dir / "plan.json").read_text())
    paths = {sys.base_prefix: "/usr", sys.prefix: "/home/user/venv", str(ROOT): "/home/user/hpckit"}
    for events in run_dir.glob("attempts/*/*/*.events.jsonl"):
        for prefix in re.findall(r'"executable": ?"([^"]+)/bin/python', events.read_text()):
            paths.setdefault(prefix, "/home/user/venv")
    return paths | {plan["workdir"]: "/home/user/project", plan["run_dir"]: f"/home/user/project/runs/{name}"}


def _stable_wrapper_names(files):
    """Number the wrappers in place of their pids, so that recording again changes files and renames none."""
    matches = {match[0]: match[1] for file in files if (match := _WRAPPER_NAME.match(file.name))}
    return {old: f"{rank}-{number}-0" for number, (old, rank) in enumerate(matches.items(), 1)}


def _with_stable_pid(file):
    match = _PID_IN_FILE_NAME.search(file.name)
    if match is None:
        return file.name
    siblings = file.parent.glob(f"{file.name.partition('.')[0]}.*")
    pids = sorted({int(pid) for sibling in siblings for pid in _PID_IN_FILE_NAME.findall(sibling.name)})
    return file.name.replace(match[0], f".{pids.index(int(match[1])) + 1}.")


if __name__ == "__main__":
    save_recording(*sys.argv[1:])
