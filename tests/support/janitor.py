"""Ends what the tests have started, however they end: its own process waits until theirs has gone."""

import contextlib
import json
import os
import subprocess
import sys

import psutil

MARK = "STARTED_BY_TESTS"  # a variable that their processes inherit


class Janitor:
    def __init__(self):
        self.mark = os.urandom(8).hex()
        self._process = subprocess.Popen(
            [sys.executable, __file__, self.mark],
            stdin=subprocess.PIPE,
            text=True,
            env={**os.environ, MARK: ""},  # where tests run inside tests, the outer janitor spares this one
            start_new_session=True,  # and so does Ctrl-C
        )

    def run_at_the_end(self, *command):
        print(json.dumps([str(word) for word in command]), file=self._process.stdin, flush=True)

    def finish(self):
        self._process.communicate()


def _marked(mark):
    return [each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get(MARK) == mark]


def _clean_up(mark):
    commands = [json.loads(line) for line in sys.stdin]
    while left := _marked(mark):  # again, for what was started meanwhile
        for process in left:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    for command in commands:
        subprocess.run(command)


if __name__ == "__main__":
    _clean_up(sys.argv[1])
