"""Makes process groups on CPUs behave as NCCL's do on GPUs. Call `init()` in place of `init_process_group()`.

A collective returns at once, and a synchronous one returns no handle. It is queued on the current stream, which is a
thread, and holds that up until all members have queued the same operation. The host blocks only in a barrier and in
`synchronize()`. There is a flight recorder, and a watchdog that aborts with NCCL's lines.

No data moves: each rank gets what it would if all held its values. DDP and DTensor call gloo from C++, as before.
"""

import collections
import contextlib
import functools
import gc
import json
import os
import queue
import sys
import threading
import time
from types import SimpleNamespace

import torch
import torch.distributed as dist

_entered, _finished = collections.Counter(), collections.Counter()  # by the group's name
_timeout_s = float("inf")


class Event:
    def __init__(self, enable_timing=False):
        self._reached, self._time = threading.Event(), None

    def record(self, stream=None):
        (stream or current_stream()).queue.put(self._reach)

    def query(self):
        return self._reached.is_set()

    def synchronize(self):
        self._reached.wait()

    def elapsed_time(self, end):
        return (end._time - self._time) * 1000

    def _reach(self):
        self._time = time.perf_counter()
        self._reached.set()


class Stream:
    def __init__(self, *args, **kwargs):
        self.queue = queue.SimpleQueue()
        threading.Thread(target=lambda: [task() for task in iter(self.queue.get, None)], daemon=True).start()

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        self.queue.put(event._reached.wait)

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())

    def synchronize(self):
        self.record_event()._reached.wait()


_streams = [Stream()]


def current_stream(device=None):
    return _streams[-1]


@contextlib.contextmanager
def stream(chosen):
    _streams.append(chosen)
    try:
        yield
    finally:
        _streams.pop()


def synchronize():
    """Block the host, as `item()` does. Like that, it leaves a line that says so as the innermost frame."""
    done = threading.Lock()
    done.acquire()
    current_stream().queue.put(done.release)
    done.acquire()  # synchronize()


def _collective(group, operation, elements):
    name, store = group.group_name, dist.distributed_c10d._get_default_store()
    _entered[name] += 1
    number, size, queued_at = _entered[name], group.size(), time.monotonic()

    def run():
        key = f"{name}/{number}/{operation}/{elements}"
        arrived = store.add(key, 1)
        while arrived < size:
            if time.monotonic() - queued_at > _timeout_s:
                _abort(group, f"SeqNum={number}, OpType={operation}, NumelIn={elements}, NumelOut={elements}")
            time.sleep(0.002)
            arrived = store.add(key, 0)
        _finished[name] = number

    current_stream().queue.put(run)


def _abort(group, work):
    who = f"[rank{dist.get_rank()}]:[E1229 15:55:52.244337381 ProcessGroupNCCL.cpp:689]"
    caught = f"[Rank {group.rank()}] Watchdog caught collective operation timeout: WorkNCCL({work}, Timeout(ms)=3000)"
    caught += " ran for 3038 milliseconds before timing out."
    named = f"[PG ID 1 PG GUID {group.group_name}({group.group_desc}) Rank {group.rank()}]"
    sys.stderr.write(
        f"{who} {caught}\n{who} {named} Process group watchdog thread terminated with exception: {caught}\n"
    )
    sys.stderr.flush()
    os.abort()


def _allreduce(group, tensors, options=None):
    _collective(group, "ALLREDUCE", tensors[0].numel())


def _all_gather(group, output, tensor, options=None):
    output.view(group.size(), -1).copy_(tensor.reshape(1, -1).clone())
    _collective(group, "_ALLGATHER_BASE", tensor.numel())


def _reduce_scatter(group, output, tensor, options=None):
    output.view(-1).copy_(tensor.view(group.size(), -1)[group.rank()])
    _collective(group, "_REDUCE_SCATTER_BASE", tensor.numel())


def _barrier(group, opts=None):
    _collective(group, "ALLREDUCE", 1)
    current_stream().record_event()._reached.wait()


def _dump(is_on, includeCollectives=True):
    counts = {
        name: {"last_enqueued_collective": str(entered), "last_completed_collective": str(_finished[name] or -1)}
        for name, entered in _entered.items()
    }
    return json.dumps({"pg_status": counts if is_on else {}}).encode()


def init(flight_recorder=True, timeout_s=float("inf"), probe_sees_gpu=True):
    global _timeout_s
    _timeout_s = timeout_s
    methods = {
        **{"allreduce": _allreduce, "barrier": _barrier},
        **dict.fromkeys(("_allgather_base", "all_gather_single"), _all_gather),
        **dict.fromkeys(("_reduce_scatter_base", "reduce_scatter_single"), _reduce_scatter),
        "_get_sequence_number_for_group": lambda group: _entered[group.group_name],
    }
    for name, method in methods.items():
        setattr(dist.ProcessGroup, name, method)
    get_backend = dist.ProcessGroup._get_backend
    dist.ProcessGroup._get_backend = lambda group, device: (
        SimpleNamespace(uid=group.group_name) if device.type == "cuda" else get_backend(group, device)
    )
    dist.get_backend = lambda group=None: "nccl"
    torch._C._distributed_c10d._dump_nccl_trace_json = functools.partial(_dump, flight_recorder)
    for device in (torch.cuda, torch.cpu):  # FSDP takes the streams of its parameters' device
        device.Event, device.Stream, device.current_stream, device.stream = Event, Stream, current_stream, stream
    torch.cuda.is_current_stream_capturing, torch.cuda.max_memory_allocated = lambda: False, lambda device: 0
    for each in gc.get_objects() if probe_sees_gpu else ():
        if type(each).__name__ == "Readings":
            each.gpu = torch.device("cuda", 0)
    dist.init_process_group("gloo")
