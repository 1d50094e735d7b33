"""Asks the ranks of a live job where they stand."""

import os
import time

from hpckit.model.errors import HpckitError
from hpckit.model.stack import StackGroup
from hpckit.model.status import Status
from hpckit.records.attempts import read_processes
from hpckit.records.processes import Process
from hpckit.records.stacks import group_stacks, position, recorded_stack
from hpckit.runtime.recorder import tick_s
from hpckit.store.files import is_plain_folder
from hpckit.store.run_directory import RunDirectory

_PATIENCE_S = 4


def ask_for_stacks(directory: RunDirectory, status: Status) -> list[StackGroup]:
    """Of an ended run, the last stacks that it recorded."""
    attempt = directory.latest_attempt()

    def ranks() -> list[Process]:
        return [process for process in read_processes(attempt, directory.plan) if process.is_rank] if attempt else []

    if attempt is None or status.state == "pending" or not ranks():
        raise HpckitError(
            f"{directory.short_path} is {status.state}, and no rank is there to ask. See `hpckit status`."
        )
    if status.ended:
        if not any(recorded_stack(rank, None) for rank in ranks()):
            raise HpckitError(f"{directory.short_path} has ended, and recorded no stacks. Ask while a job runs.")
        return group_stacks(position(rank, recorded_stack(rank, None)) for rank in ranks())
    request = f"stacks-{os.urandom(6).hex()}"
    if not is_plain_folder(attempt.requests):
        raise HpckitError(f"{attempt.requests} is not a folder, so the ranks cannot be asked. Make it again.")
    (attempt.requests / request).touch()
    deadline = time.monotonic() + _PATIENCE_S + 2 * tick_s(len(ranks()))
    while True:
        time.sleep(0.6)
        positions = [position(rank, recorded_stack(rank, request)) for rank in ranks()]
        if all(each.frames or each.exited for each in positions) or time.monotonic() > deadline:
            return group_stacks(positions)
