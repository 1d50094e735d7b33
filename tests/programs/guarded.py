"""Takes steps with a falling loss, and without torch, until there is a file `enough`. Arguments say what goes wrong.

nan: from step 10 on; sockets: NCCL's line for TCP; listens: saves when should_stop() says; handles: saves at TERM;
prints: its loss, and logs nothing; rank-0: only that rank logs; 30: takes that many steps;
raises: at step 13; locks: holds a semaphore of multiprocessing.
"""

import itertools
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import hpckit

does, rank = set(sys.argv[1:]), os.environ["RANK"]
last = next((int(word) for word in does if word.isdecimal()), None)
if "sockets" in does:
    print("node:1:1 [0] NCCL INFO Using network Socket")
if "locks" in does:
    lock = multiprocessing.get_context("spawn").Lock()
if "handles" in does:
    signal.signal(signal.SIGTERM, lambda *_: Path("saved").touch())
try:
    for step in itertools.count(1):
        loss = float("nan") if "nan" in does and step >= 10 else 1 / step
        if "prints" in does:
            print(f"step {step} loss {loss:.6f}")
        elif "rank-0" not in does or rank == "0":
            hpckit.log(step=step, loss=loss)
        if "listens" in does and hpckit.should_stop():
            time.sleep(0.5)
            Path("saved").touch()
            sys.exit()
        if "raises" in does and step == 13:
            raise ValueError("the loss is NaN")
        if step == last or Path("enough").exists():
            break
        time.sleep(0.01)
finally:
    Path(f"cleaned-up-{rank}").touch()
