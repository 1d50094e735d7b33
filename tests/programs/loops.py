"""Training loops that are wrong in one way each, and the sound ones that resemble them: `loops.py CASE`.

Each case is in the module of its subject, and may return its own loss for each step.
"""

import importlib
import os
import sys

import tiny
import torch.distributed as dist

if __name__ == "__main__":
    subject, case = sys.argv[1].split(".")
    several = os.environ["WORLD_SIZE"] != "1"
    if several:
        dist.init_process_group("gloo")
    tiny.report(losses=getattr(importlib.import_module(f"loop_cases.{subject}"), case)(*sys.argv[2:]))
    if several:
        dist.barrier()
