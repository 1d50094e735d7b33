"""Logs steps at a set pace, without torch.

With `slows-down` it does so halfway, with `pauses` it stops now and then as for a checkpoint, and with
`learns-nothing` its loss is flat.
"""

import sys
import time

import hpckit

for step in range(1, 121):
    if "slows-down" in sys.argv and step > 60:
        time.sleep(0.11)
    if "pauses" in sys.argv and step % 40 == 20:
        time.sleep(0.5)
    time.sleep(0.02)
    hpckit.log(step=step, loss=2.3 + 0.01 * (step % 3) if "learns-nothing" in sys.argv else 1 / step)
