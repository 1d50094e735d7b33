"""Trains on a GPU in the way that the first argument names, and prints its own losses and final weights."""

import os
import sys
import time

CASE = sys.argv[1]
RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
if "--two-hosts" in sys.argv:  # NCCL then accepts two ranks on one GPU, and connects them through its network
    os.environ["NCCL_HOSTID"] = f"host{RANK}"
if CASE == "no_gpu":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

import datetime  # noqa: E402

import tiny  # noqa: E402
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from torch.distributed.fsdp import fully_shard  # noqa: E402
from torch.nn.functional import mse_loss  # noqa: E402
from torch.nn.parallel import DistributedDataParallel  # noqa: E402


def on_device():
    return [[part.cuda() for part in batch] for batch in tiny.loader()]


def train(model, optimizer=None, batches=None, scaler=None, dtype=None, each_step=lambda step: None):
    optimizer, losses = optimizer or tiny.sgd(model), []
    scaler = scaler or torch.amp.GradScaler(enabled=False)
    for step, (inputs, target) in enumerate(batches or on_device(), 1):
        each_step(step)
        with torch.autocast("cuda", dtype, enabled=dtype is not None):
            loss = mse_loss(model(inputs.cuda(non_blocking=True)).float(), target.cuda(non_blocking=True))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.detach())
    return losses


def ddp():
    return DistributedDataParallel(NETWORK)


def plain():
    def forbid_waits(step):  # DDP itself waits while it sets up, and so does gloo
        torch.cuda.set_sync_debug_mode("error" if step > 3 and dist.get_backend() == "nccl" else "default")

    losses = train(ddp(), each_step=forbid_waits)
    torch.cuda.set_sync_debug_mode("default")
    return losses


def fp16():
    return train(ddp(), scaler=torch.amp.GradScaler(init_scale=128), dtype=torch.float16)


def fused_fp16():
    model = ddp()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, fused=True)
    return train(model, optimizer, scaler=torch.amp.GradScaler(init_scale=128), dtype=torch.float16)


def bf16():
    return train(ddp(), dtype=torch.bfloat16)


def pinned_loader():
    return train(ddp(), batches=tiny.loader(num_workers=2, pin_memory=True))


def compiled():
    return train(torch.compile(ddp()))


def compiled_to_graphs():
    return train(torch.compile(NETWORK, mode="reduce-overhead"))


def side_stream():
    batches, stream = on_device(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        losses = train(ddp(), batches=batches)
    stream.synchronize()
    return losses


def fsdp():
    return train(fully_shard(NETWORK))


def cuda_graph(scaler=None, nan_from=None):
    """Replay a captured step, which calls no Python. With a scaler, the optimizer stays outside the graph."""
    batches, optimizer, stream, graph = on_device(), tiny.sgd(NETWORK), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        losses = train(NETWORK, optimizer, batches[:3], scaler)
    stream.synchronize()
    inputs, target = (part.clone() for part in batches[0])
    optimizer.zero_grad()
    with torch.cuda.graph(graph):
        loss = mse_loss(NETWORK(inputs), target)
        (scaler.scale(loss) if scaler else loss).backward()
        if not scaler:
            optimizer.step()
    for step, batch in enumerate(batches[3:], 4):
        inputs.copy_(batch[0] * (torch.nan if step == nan_from else 1))
        target.copy_(batch[1])
        graph.replay()
        if scaler:
            scaler.step(optimizer)
            scaler.update()
        losses.append(loss.detach().clone())
    return losses


def cuda_graph_with_scaler():
    return cuda_graph(scaler=torch.amp.GradScaler(init_scale=128))


def nan_in_cuda_graph():
    return cuda_graph(nan_from=40)


def busy_device():
    """The host queues steps far ahead of the device, which takes about 20 ms for each."""
    losses = train(ddp(), each_step=lambda step: torch.cuda._sleep(40_000_000))
    torch.cuda.synchronize()
    started = time.perf_counter()
    torch.cuda._sleep(40_000_000)
    torch.cuda.synchronize()
    tiny.report(busy_s=time.perf_counter() - started)
    return losses


def inner_module():
    return train(ddp().module)


def stuck_rank():
    return train(ddp(), each_step=lambda step: time.sleep(300 * (RANK == 1 and step == 10)))


def out_of_memory():
    return train(ddp(), each_step=lambda step: torch.empty((step == 10) << 40, device="cuda"))


def label_out_of_range():
    table, indices = torch.zeros(4, device="cuda"), torch.tensor([0, 9], device="cuda")
    return train(ddp(), each_step=lambda step: table[indices[: 1 + (step == 10)]])


def missing_device():
    torch.cuda.set_device(torch.cuda.device_count())


torch.cuda.set_device(0)
dist.init_process_group("gloo" if "--gloo" in sys.argv else "nccl", timeout=datetime.timedelta(seconds=15))
NETWORK = tiny.network().cuda()
losses = torch.stack(globals()[CASE]()).tolist()
weights = [getattr(each, "to_local", each.detach)().sum().item() for each in NETWORK.parameters()]
tiny.report(losses=losses, weights=weights, peak=torch.cuda.max_memory_allocated())
tiny.finish()
