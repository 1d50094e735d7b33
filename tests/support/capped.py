"""Runs a command in a process of its own, which dies if it takes too much memory or processor time."""

import multiprocessing
import os
import resource
from concurrent.futures import ProcessPoolExecutor

import psutil
from click.testing import CliRunner

from hpckit.cli import main

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["hpckit.cli", "hpckit.api.submission", "click.testing"])


def capped(*words, megabytes=400, cpu_s=20):
    """The exit status, standard output and standard error. Raises MemoryError or BrokenProcessPool past a cap."""
    with ProcessPoolExecutor(1, _FORKS) as pool:
        return pool.submit(_run, list(map(str, words)), dict(os.environ), megabytes, cpu_s).result()


def _run(words, environment, megabytes, cpu_s):
    os.environ.clear()
    os.environ.update(environment, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", ARROW_DEFAULT_MEMORY_POOL="system")
    most = psutil.Process().memory_info().data + (megabytes << 20)
    for kind, cap in ((resource.RLIMIT_DATA, most), (resource.RLIMIT_CPU, cpu_s), (resource.RLIMIT_CORE, 0)):
        resource.setrlimit(kind, (cap, cap))
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr
