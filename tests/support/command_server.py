"""Runs `hpckit` commands in forks of a process that has already imported it, which saves a second on each.

A command still has a process of its own, on the host where the server was started, with its caller's
environment, directory and umask.
"""

import importlib
import json
import os
import pkgutil
import select
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path

from check_crashes import check_crashes_written_to

import hpckit.api
from hpckit.cli import main

_READING_UMASK = threading.Lock()  # it can only be read by setting it


class CommandServer:
    def __init__(self, prefix, environment):
        """`prefix` holds the words that start a program on the server's host."""
        self._directory = tempfile.TemporaryDirectory()  # pytest's own paths can be too long for a socket
        self._address = os.path.join(self._directory.name, "socket")
        command = [*prefix, sys.executable, __file__, self._address]
        self._process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdout.readline() == b"ready\n", "hpckit cannot be imported"

    def run(self, words, environment, cwd, timeout_s):
        """Run `hpckit WORDS`, and return a CompletedProcess."""
        with _READING_UMASK:
            umask = os.umask(0o022)
            os.umask(umask)
        with tempfile.TemporaryDirectory() as output, socket.socket(socket.AF_UNIX) as connection:
            request = {"words": words, "environment": environment, "cwd": cwd, "umask": umask, "output": output}
            connection.settimeout(timeout_s)
            connection.connect(self._address)
            connection.sendall(json.dumps(request).encode() + b"\n")
            with connection.makefile() as answers:
                pid = int(answers.readline())
                try:
                    answer = answers.readline()
                except BaseException:
                    os.kill(pid, signal.SIGKILL)
                    raise
            stdout, stderr = (Path(output, name).read_text(errors="replace") for name in ("stdout", "stderr"))
        assert answer, f"the command was killed: {stderr}"
        return subprocess.CompletedProcess(words, int(answer), stdout, stderr)

    def stop(self):
        self._process.communicate()
        self._directory.cleanup()


class _Command(socketserver.StreamRequestHandler):
    def handle(self):
        request = json.loads(self.rfile.readline())
        self.wfile.write(b"%d\n" % os.getpid())
        os.chdir(request["cwd"])
        os.environ.clear()
        os.environ.update(request["environment"])
        for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
            with open(os.path.join(request["output"], name), "w+") as file:
                os.dup2(file.fileno(), descriptor)
        os.umask(request["umask"])
        sys.argv[1:] = request["words"]
        exit_code = 0
        try:
            with check_crashes_written_to(sys.stderr):  # where the harness allows no traceback
                main(prog_name="hpckit")
        except SystemExit as exited:
            exit_code = exited.code or 0
        except Exception:
            traceback.print_exc()
            exit_code = 1
        sys.stdout.flush()
        sys.stderr.flush()
        self.wfile.write(b"%d\n" % exit_code)


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    request_queue_size = 64
    block_on_close = False


def _serve(address):
    """Serve until standard input closes, as it does however the tests end."""
    for module in pkgutil.iter_modules(hpckit.api.__path__, "hpckit.api."):
        importlib.import_module(module.name)
    importlib.import_module("pandas")
    with _Server(address, _Command) as server:
        print("ready", flush=True)
        while sys.stdin not in select.select([sys.stdin, server], [], [])[0]:
            server.handle_request()
            server.collect_children()


if __name__ == "__main__":
    _serve(sys.argv[1])
