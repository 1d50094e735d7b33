"""A `python` for jobs that runs its script in a fork of a process that has imported torch, which saves seconds a rank.

    with forking(local) as machine:
        machine.run("--", "python", "train.py")

The job is otherwise real: the fork gets its caller's streams, environment, directory and signals, and loads the probe.
bare_runs.py saves the job's launch too.
"""

import atexit
import contextlib
import json
import os
import signal
import socket
import sys

_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT)
_PIDFD_OPEN = 434  # the system call's number, as conda-forge's Python lacks os.pidfd_open
_MAX_REQUEST_BYTES = 1 << 17


@contextlib.contextmanager
def forking(machine, *modules):
    """Give a copy of a local machine whose jobs have that `python`. It has imported these `modules` too."""
    import dataclasses
    import shlex
    import subprocess
    import tempfile
    from pathlib import Path

    python = str(machine.job_bin / "python")
    with tempfile.TemporaryDirectory() as folder:  # pytest's own paths can be too long for a socket
        client = shlex.join([python, "-I", "-S", __file__, "call", f"{folder}/socket"])
        script = f'#!/bin/sh\ncase $1 in *.py) exec {client} "$@" ;; esac\nexec {shlex.quote(python)} "$@"\n'
        Path(folder, "python").write_text(script)
        Path(folder, "python").chmod(0o755)
        env = machine.environment({"OMP_NUM_THREADS": "1"})
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([python, __file__, "serve", f"{folder}/socket", *modules], env=env, **pipes) as server:
            assert server.stdout.readline() == b"ready\n", "torch cannot be imported"
            yield dataclasses.replace(machine, job_bin=Path(folder))


def _call(address, *words):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(address)
        request = {"words": words, "environment": dict(os.environ), "cwd": os.getcwd()}
        socket.send_fds(connection, [json.dumps(request).encode()], [0, 1, 2])
        pid = int(connection.recv(32))
        for number in _FORWARDED:
            signal.signal(number, lambda received, frame: os.kill(pid, received))
        exit_code = int(connection.recv(32))
    os._exit(exit_code if exit_code >= 0 else 128 - exit_code)


def _serve(address, *modules):
    """Serve until standard input closes. Returns a request in the process that is to run it, else None."""
    import ctypes
    import gc
    import importlib
    import select

    import torch._dynamo  # noqa: F401 (the first optimizer would import it)

    with contextlib.redirect_stdout(sys.stderr):
        for name in modules:
            importlib.import_module(name)
    gc.freeze()
    jobs = {}  # the connection and pid behind each pidfd
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen(64)
        print("ready", flush=True)
        while sys.stdin not in (ready := select.select([sys.stdin, listener, *jobs, *_callers(jobs)], [], [])[0]):
            _end_jobs(jobs, ready)
            if listener in ready:
                connection = listener.accept()[0]
                request, streams, _, _ = socket.recv_fds(connection, _MAX_REQUEST_BYTES, 3)
                if not (pid := os.fork()):
                    for descriptor, stream in enumerate(streams):
                        os.dup2(stream, descriptor)
                    for each in (connection, *_callers(jobs)):
                        each.close()
                    return json.loads(request)
                for stream in streams:
                    os.close(stream)
                jobs[ctypes.CDLL(None).syscall(_PIDFD_OPEN, pid, 0)] = connection, pid
                connection.send(b"%d" % pid)
    _end_jobs(jobs, _callers(jobs))
    return None


def _callers(jobs):
    return [connection for connection, _ in jobs.values()]


def _end_jobs(jobs, ready):
    """Report the forks that have exited, and kill those whose caller has gone."""
    for descriptor, (connection, pid) in list(jobs.items()):
        if connection in ready:
            os.kill(pid, signal.SIGKILL)
        if connection in ready or descriptor in ready:
            with connection, contextlib.suppress(OSError):
                connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os.close(descriptor)
            del jobs[descriptor]


def _run(words, environment, cwd):
    import runpy

    import numpy as np
    import torch

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout.reconfigure(line_buffering=True)
    torch.seed()
    np.random.seed()
    search_path = [entry for entry in environment.get("PYTHONPATH", "").split(":") if entry]
    sys.argv, sys.path[:1] = words, [os.path.dirname(os.path.abspath(words[0])), *search_path]
    sys.modules.pop("sitecustomize", None)
    with contextlib.suppress(ModuleNotFoundError):
        import sitecustomize  # noqa: F401
    runpy.run_path(words[0], run_name="__main__")
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)  # taking torch apart would cost more than most scripts do


if __name__ == "__main__":
    if sys.argv[1] == "call":
        _call(*sys.argv[2:])
    elif job := _serve(*sys.argv[2:]):
        _run(**job)
