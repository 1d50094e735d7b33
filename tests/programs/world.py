"""Prints its MPI world. Given a word, rank 2 fails in that way, or only seems to, while the others wait for it."""

import contextlib
import json
import os
import sys
from sys import exit as imported_early

from mpi4py import MPI

world = MPI.COMM_WORLD
how = sys.argv[1] if world.rank == 2 and sys.argv[1:] else None
if how == "raise":
    raise ValueError("bad batch 17")
if how == "exit":
    try:
        sys.exit(7)
    finally:
        print("cleaning up")
if how == "catch":
    with contextlib.suppress(SystemExit):
        sys.exit(7)
    try:
        raise SystemExit(7)
    except SystemExit as error:
        print(error.code)
    try:
        raise ValueError("handled")
    except ValueError:
        sys.excepthook(*sys.exc_info())
if how == "bare":
    raise SystemExit(7)
if how == "imported":
    imported_early(7)
if how == "own-hook":
    sys.excepthook = lambda *error: print("sorry")
    raise ValueError("bad batch 17")
print(json.dumps({"rank": world.rank, "size": world.size, "sum": world.allreduce(world.rank), "env": dict(os.environ)}))
if how == "catch":
    raise SystemExit(0)
