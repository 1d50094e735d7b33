"""Ranks that wait for one another in many ways: waiting.py LAYOUT [FAULT] [OPTION...]. The last rank is at fault.

The options are `nccl` for the stand-in of that, and with it `no-recorder`, `no-gpu` and `aborts=RANKS`.
"""

import functools
import os
import sys
import time

import nccl_like
import tiny
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

LAYOUT, *WORDS = sys.argv[1:]
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
IS_AT_FAULT = RANK == SIZE - 1
STEPS = 80 if "long" in WORDS else 24
NETWORK = tiny.network()


def read_loss():
    if "nccl" in WORDS:
        nccl_like.synchronize()


def each_step(step):
    if "long" in WORDS and step > 64:
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key("_c10d_functional::wait_tensor", "CPU")
        tiny.report(step=step, is_hooked=has_kernel or hasattr(dist.ProcessGroup.allreduce, "__wrapped__"))
    if "slow" in WORDS and IS_AT_FAULT:
        time.sleep(0.25 if "250ms" in WORDS else 0.08)
    if step == 5 and IS_AT_FAULT:
        if "asleep" in WORDS:
            time.sleep(3600)
        if "barrier" in WORDS:
            dist.barrier()
    if step == 5 and "network" in WORDS:  # a collective that all have entered, and that never ends
        nccl_like.current_stream().queue.put(functools.partial(time.sleep, 3600))


def train(model, before_update=lambda: None, parameters=None):
    optimizer = torch.optim.SGD(parameters or model.parameters(), lr=0.03)
    for step, (inputs, target) in enumerate(torch.utils.data.DataLoader(tiny.data(STEPS * tiny.BATCH), tiny.BATCH), 1):
        each_step(step)
        loss = torch.nn.functional.mse_loss(model(inputs), target)
        optimizer.zero_grad()
        loss.backward()
        before_update()
        optimizer.step()
        if RANK == 0 or "only-rank-0-logs" not in WORDS or step % 8 == 0:
            read_loss()


def by_hand():
    train(NETWORK, lambda: [dist.all_reduce(each.grad) for each in NETWORK.parameters()])


def futures():
    """The gradients are awaited in a way that the probe does not see, and a metric in a way that it does."""

    def reduce():
        dist.all_reduce(NETWORK[0].weight.grad, async_op=True).get_future().wait()
        dist.all_reduce(torch.ones(1))

    train(NETWORK, reduce)


def side_stream():
    """As DeepSpeed's overlap_comm: reduce on another stream, and have the host wait for that."""
    stream = nccl_like.Stream()

    def reduce():
        stream.wait_stream(nccl_like.current_stream())
        with nccl_like.stream(stream):
            dist.all_reduce(NETWORK[0].weight.grad)
        stream.synchronize() if "unseen" not in WORDS else stream.record_event()._reached.wait()

    train(NETWORK, reduce)


def grid():
    """Pairs of neighbours, and pairs across: tensor and data parallelism."""
    groups = [dist.new_subgroups_by_enumeration(pairs)[0] for pairs in ([[0, 1], [2, 3]], [[0, 2], [1, 3]])]
    train(NETWORK, lambda: [(dist.all_reduce(NETWORK[0].weight.grad, group=each), read_loss()) for each in groups])


def ddp():
    train(DistributedDataParallel(NETWORK))


def fsdp2():
    from torch.distributed.fsdp import fully_shard

    mesh = dist.device_mesh.init_device_mesh("cpu", (SIZE,))
    train(fully_shard(torch.nn.Sequential(fully_shard(NETWORK, mesh=mesh), torch.nn.Linear(1, 1)), mesh=mesh))


def fsdp1():
    from torch.distributed.fsdp import FullyShardedDataParallel

    train(FullyShardedDataParallel(NETWORK, device_id=torch.device("cpu")))


def tensor_parallel():
    from torch.distributed.tensor import parallel

    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    mesh = dist.device_mesh.init_device_mesh("cpu", (SIZE // 2, 2), mesh_dim_names=("dp", "tp"))
    parallel.parallelize_module(model, mesh["tp"], {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()})
    if SIZE > 2:
        from torch.distributed.fsdp import fully_shard

        fully_shard(model, mesh=mesh["dp"])
    train(torch.compile(model, backend="aot_eager") if "compiled" in WORDS else model)
    weights = [each.to_local().sum().item() for each in model.parameters()]
    tiny.report(weights=weights, graphs=torch._dynamo.utils.counters["stats"]["unique_graphs"])


def zero():
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # which takes minutes to compile
    settings = {"train_micro_batch_size_per_gpu": tiny.BATCH, "zero_optimization": {"stage": 3 if "3" in WORDS else 2}}
    optimizer = torch.optim.AdamW(NETWORK.parameters())
    engine = deepspeed.initialize(model=NETWORK, optimizer=optimizer, config=settings)[0]
    for step, (inputs, target) in enumerate(torch.utils.data.DataLoader(tiny.data(STEPS * tiny.BATCH), tiny.BATCH), 1):
        each_step(step)
        engine.backward(torch.nn.functional.mse_loss(engine(inputs), target))
        engine.step()


def pipeline():
    """Two stages, each on two ranks."""
    from torch.distributed import pipelining

    stages, replicas = (dist.new_subgroups_by_enumeration(pairs)[0] for pairs in ([[0, 2], [1, 3]], [[0, 1], [2, 3]]))
    part = [NETWORK[:2], NETWORK[2:]][RANK // 2]
    stage = pipelining.PipelineStage(part, RANK // 2, 2, torch.device("cpu"), group=stages)
    schedule, optimizer = pipelining.ScheduleGPipe(stage, 2, torch.nn.functional.mse_loss), tiny.sgd(part)
    for step, (inputs, target) in enumerate(torch.utils.data.DataLoader(tiny.data(STEPS * tiny.BATCH), tiny.BATCH), 1):
        each_step(step)
        optimizer.zero_grad()
        schedule.step(target=target) if RANK // 2 else schedule.step(inputs)
        for each in part.parameters():
            dist.all_reduce(each.grad, group=replicas)
        optimizer.step()


if "nccl" in WORDS:
    aborts = any(word.startswith("aborts=") and str(RANK) in word for word in WORDS)
    nccl_like.init("no-recorder" not in WORDS, 3 if aborts else float("inf"), "no-gpu" not in WORDS)
else:
    dist.init_process_group(None if "no-backend" in WORDS else "gloo")
globals()[LAYOUT]()
read_loss()
tiny.finish()
