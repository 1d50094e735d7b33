"""Sums a tensor over all ranks, as training would its gradients. Prints what it learns as it goes."""

from __future__ import annotations

import datetime
import json
import os
import time
import traceback
from typing import Any

import torch
import torch.distributed as dist

_ELEMENTS = {"cuda": 1 << 26, "cpu": 1 << 22}
_ROUNDS = 5
_TIMEOUT = datetime.timedelta(seconds=120)


def report(**facts: Any) -> None:
    print("\n" + json.dumps(facts), flush=True)


def choose_device() -> Any:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    report(gpu_build=bool(torch.version.cuda or getattr(torch.version, "hip", None)), gpus=count)
    if not count:
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % count)
    torch.cuda.set_device(device)
    uuid = getattr(torch.cuda.get_device_properties(device), "uuid", None)
    report(gpu=uuid and str(uuid))
    return device


def main() -> None:
    device = choose_device()
    backend = "nccl" if device.type == "cuda" else "gloo"
    report(backend=backend)
    dist.init_process_group(backend, timeout=_TIMEOUT)
    rank, size = dist.get_rank(), dist.get_world_size()
    seconds, right = [], True
    for _ in range(_ROUNDS):
        tensor = torch.full((_ELEMENTS[device.type],), float(rank % 16 + 1), device=device)
        barrier = torch.zeros(1, device=device)
        dist.all_reduce(barrier)
        barrier.item()
        started = time.perf_counter()
        dist.all_reduce(tensor)
        tensor[0].item()  # waits for the device
        seconds.append(time.perf_counter() - started)
        right &= bool((tensor == sum(each % 16 + 1 for each in range(size))).all())
    report(size=size, right=right, bytes=4 * tensor.numel(), seconds=sorted(seconds)[_ROUNDS // 2])
    dist.barrier()
    time.sleep(0.2)  # a gloo thread may still be releasing that barrier
    dist.destroy_process_group()


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        traceback.print_exc()
        report(error=f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}")
