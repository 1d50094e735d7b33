"""Logs steps at a set pace, without torch. It `slows-down` halfway, or `pauses` now and then as for a checkpoint."""

import sys
import time

import hpckit

for step in range(1, 121):
    if "slows-down" in sys.argv and step > 60:
        time.sleep(0.11)
    if "pauses" in sys.argv and step % 40 == 20:
        time.sleep(0.5)
    time.sleep(0.02)
    hpckit.log(step=step, loss=1 / step)
