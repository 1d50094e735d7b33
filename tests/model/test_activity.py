import os
import pty
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow
PROGRAM = """
import sys
from hpckit.model import activity
activity.SHOWN_AFTER_S = float(sys.argv[1])
for item in activity.tracked("abcd", "reading runs"):
    if item == "c":
        with activity.working("checking"):
            input()
"""


def start(after_s, stderr):
    return subprocess.Popen([sys.executable, "-c", PROGRAM, str(after_s)], stdin=subprocess.PIPE, stderr=stderr)


def test_long_work_shows_on_a_terminal_and_leaves_nothing_there():
    ours, theirs = pty.openpty()
    with start(0, theirs) as child:
        shown = b""
        while b"reading runs 50%: checking" not in shown:
            shown += os.read(ours, 1000)
        child.communicate(b"\n")
    os.write(theirs, b"!")
    while not shown.endswith(b"!"):
        shown += os.read(ours, 1000)
    os.close(ours), os.close(theirs)
    *_, blank, _ = shown.split(b"\r")
    assert blank == b" " * len(blank)
    assert b"\n" not in shown


def test_a_pipe_gets_nothing():
    with start(0, subprocess.PIPE) as child:
        assert child.communicate(b"\n")[1] == b""
