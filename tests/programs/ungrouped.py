"""Takes steps at a pace of its own until it is told to stop, saves to a file that it never closes, and exits 0."""

import itertools
import os
import sys
import time

import hpckit

rank = int(os.environ["RANK"])
for step in itertools.count(1):
    if hpckit.should_stop():
        break
    if step == 3:
        print("pid", os.getpid())
    time.sleep(0.05 + 0.005 * rank)
if "slowly" in sys.argv:
    time.sleep(1)
    print("saving")
checkpoint = open(f"saved{rank}", "w")  # noqa: SIM115
checkpoint.write(str(step))
if "at-once" in sys.argv:
    checkpoint.flush()
    os._exit(0)
