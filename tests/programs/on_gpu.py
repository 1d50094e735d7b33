"""Trains on a GPU in the way that the first argument names, and prints its own losses and final weights.

With `--cpu` it does the same without a GPU, as far as that goes.
"""

import os
import sys
import time

CASE, DEVICE = sys.argv[1], "cpu" if "--cpu" in sys.argv else "cuda"
RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
if "--two-hosts" in sys.argv:  # NCCL then accepts two ranks on one GPU, and connects them through its network
    os.environ["NCCL_HOSTID"] = f"host{RANK}"
if CASE == "no_gpu":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

import datetime  # noqa: E402

import tiny  # noqa: E402
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from torch.nn.functional import mse_loss  # noqa: E402
from torch.nn.parallel import DistributedDataParallel  # noqa: E402

if DEVICE == "cpu" and CASE in ("busy_device", "held_device"):
    import nccl_like


def on_device():
    return [[part.to(DEVICE) for part in batch] for batch in tiny.loader()]


def grad_scaler(**options):
    return torch.amp.GradScaler("cpu", **options) if DEVICE == "cpu" else torch.cuda.amp.GradScaler(**options)


def train(model, optimizer=None, batches=None, scaler=None, dtype=None, each_step=lambda step: None):
    optimizer, losses = optimizer or tiny.sgd(model), []
    scaler = scaler or grad_scaler(enabled=False)
    for step, batch in enumerate(batches or on_device(), 1):
        each_step(step)
        inputs, target = (part.to(DEVICE, non_blocking=True) for part in batch)
        with torch.autocast(DEVICE, dtype, enabled=dtype is not None):
            loss = mse_loss(model(inputs).float(), target)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.detach())
    return losses


def occupier(seconds):
    """Return a function that queues so much work on the device."""
    if DEVICE == "cpu":
        return lambda: torch.cuda.current_stream().queue.put(lambda: time.sleep(seconds))
    for _ in range(2):  # the first loads the kernel
        torch.cuda.synchronize()
        started = time.perf_counter()
        torch.cuda._sleep(200_000_000)
        torch.cuda.synchronize()
    cycles = int(200_000_000 * seconds / (time.perf_counter() - started))
    return lambda: torch.cuda._sleep(cycles)


def ddp():
    return DistributedDataParallel(NETWORK)


def plain():
    def forbid_waits(step):  # DDP itself waits while it sets up, and so does gloo
        if dist.get_backend() == "nccl":
            torch.cuda.set_sync_debug_mode("error" if step > 3 else "default")

    losses = train(ddp(), each_step=forbid_waits)
    forbid_waits(0)
    return losses


def fp16():
    return train(ddp(), scaler=grad_scaler(init_scale=128), dtype=torch.float16)


def fused_fp16(scale=128, lr=0.01):
    model = ddp()
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr, fused=True)
    losses = train(model, optimizer, scaler=grad_scaler(init_scale=scale), dtype=torch.float16)
    tiny.report(skipped=len(losses) - int(optimizer.state[NETWORK[0].weight]["step"]))
    return losses


def fused_overflows():
    """The first steps overflow, which only the device knows."""
    return fused_fp16(scale=2.0**24)


def rate_on_device():
    return fused_fp16(lr=torch.tensor(0.01, device=DEVICE))


def bf16():
    return train(ddp(), dtype=torch.bfloat16)


def pinned_loader():
    return train(ddp(), batches=tiny.loader(num_workers=2, pin_memory=DEVICE == "cuda"))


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
    from torch.distributed.fsdp import fully_shard

    return train(fully_shard(NETWORK, mesh=dist.device_mesh.init_device_mesh(DEVICE, (WORLD_SIZE,))), each_step=pause)


def collectives():
    """Waits in each way but DDP's: with no handle, on a handle, and as DTensor does."""
    from torch.distributed import _functional_collectives as functional

    def communicate(step):
        pause(step)
        dist.all_reduce(counter)
        dist.all_reduce(counter, async_op=True).wait()
        counter.copy_(functional.all_reduce(counter, "sum", dist.group.WORLD))

    counter = torch.zeros(4, device=DEVICE)
    return train(NETWORK, each_step=communicate)


def pause(step):
    time.sleep(0.1 * ("--slow" in sys.argv and RANK == 1))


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
    return cuda_graph(scaler=grad_scaler(init_scale=128))


def nan_in_cuda_graph():
    return cuda_graph(nan_from=40)


def busy_device():
    """The host queues steps far ahead of the device, which takes 20 ms for each."""
    occupy = occupier(0.02)
    losses = train(NETWORK, each_step=lambda step: occupy())
    torch.cuda.current_stream().synchronize()
    return losses


def held_device():
    """Begin each step with long work on the device. If that is over when the step ends, the host has waited for it."""
    occupy, held, waited = occupier(0.25), [], []

    def hold(step):
        if step == 51:  # on purpose, in step 50: this one must show
            torch.cuda.current_stream().synchronize()
        if held and held[-1].query():
            waited.append(step - 1)
        torch.cuda.current_stream().synchronize()
        occupy()
        held.append(torch.cuda.current_stream().record_event())

    model = ddp()
    optimizer = torch.optim.AdamW(model.parameters(), lr=torch.tensor(0.01, device=DEVICE), fused=True)
    losses = train(model, optimizer, on_device()[:80], grad_scaler(init_scale=128), torch.float16, hold)
    torch.cuda.current_stream().synchronize()
    tiny.report(waited=waited)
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


if DEVICE == "cuda":
    torch.cuda.set_device(0)
if "nccl_like" in sys.modules:
    nccl_like.init()
else:
    backend = "gloo" if "--gloo" in sys.argv or DEVICE == "cpu" else "nccl"
    dist.init_process_group(backend, timeout=datetime.timedelta(seconds=15 if CASE == "stuck_rank" else 120))
NETWORK = tiny.network().to(DEVICE)
losses = torch.stack(globals()[CASE]()).tolist()
weights = [getattr(each, "to_local", each.detach)().sum().item() for each in NETWORK.parameters()]
tiny.report(losses=losses, weights=weights, peak=torch.cuda.max_memory_allocated() if DEVICE == "cuda" else None)
tiny.finish()
