"""Runs one process under the rank wrapper and the probe, for a launcher that is not ours."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

import psutil

from hpckit.launch.record import enclosing_job, wrap
from hpckit.model.errors import HpckitError, warn
from hpckit.store.lookup import register_run
from hpckit.store.run_directory import RunDirectory

_FORWARDED = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def record(run_dir: str, command: Sequence[str], share: str) -> int:
    """Run `command` as one rank of a recorded run, and return its exit status.

    Under srun or torchrun this process is replaced by the rank wrapper, and the call does not return.
    """
    if not command:
        raise HpckitError("nothing to run. Give a command after `--`: hpckit record --run-dir DIR -- python train.py")
    directory = RunDirectory(Path(os.path.abspath(os.path.expanduser(run_dir))))
    with contextlib.suppress(OSError):  # which `wrap` meets again
        directory.path.parent.mkdir(parents=True, exist_ok=True)
    users_umask = os.umask(0o027 if share == "group" else 0o077)
    try:
        words, environment = wrap(directory, command, share)
    except OSError as error:
        warn(f"cannot write {directory.path}: {error.strerror}. The program runs without being recorded.")
        words, environment = list(command), dict(os.environ)
    finally:
        os.umask(users_umask)
    job = enclosing_job()
    if (environment.get("RANK") or environment.get("NODE_RANK") or (job and job.task) or "0") == "0":
        register_run(directory)
    if (job and job.signals_tasks) or "TORCHELASTIC_RUN_ID" in os.environ:  # these signal the program themselves
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores, and exec would hand on ignored
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(words[0], words, environment)
    return _run_and_forward_signals(words, environment)


def _run_and_forward_signals(words: list[str], environment: dict[str, str]) -> int:
    """Run the wrapper as a child. Kubernetes signals only a pod's first process, and the wrapper forwards nothing."""
    child = subprocess.Popen(words, env=environment, close_fds=False)  # MPI passes descriptors

    def forward(number: int, frame: object) -> None:
        with contextlib.suppress(psutil.Error):
            wrapper = psutil.Process(child.pid)
            for process in (wrapper, *wrapper.children()):
                process.send_signal(number)

    for number in _FORWARDED:
        signal.signal(number, forward)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends this one to the whole group
    status = child.wait()
    return status if status >= 0 else 128 - status
