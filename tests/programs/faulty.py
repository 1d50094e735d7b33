"""Programs that are wrong in one way each, and mostly exit 0 all the same. Rank 1 is the odd one where there is one."""

import copy
import ctypes
import datetime
import os
import sys
import time

import tiny
import torch
import torch.distributed as dist
import torch.utils.checkpoint
from torch.nn.parallel import DistributedDataParallel as DDP

ODD = os.environ.get("RANK") == "1"
STUCK_AT = int(os.environ.get("STUCK_AT", "15"))


def train(model=None, optimizer=None, batches=None, each_step=lambda step: None):
    model = model or DDP(tiny.network())
    tiny.loop(model, optimizer or tiny.sgd(model), batches or tiny.loader(), each_step)


def no_ddp():
    train(tiny.network())


def no_ddp_and_no_seed():
    """Reducing a few metrics is not averaging gradients."""
    train(tiny.network(seed=dist.get_rank()), each_step=lambda step: [dist.all_reduce(torch.ones(1)) for _ in range(3)])


def inner_module():
    wrapped = DDP(tiny.network())
    train(wrapped.module)


def another_rate():
    model = DDP(tiny.network())
    train(model, tiny.sgd(model, 0.06 if ODD else 0.03))


def no_sampler():
    train(batches=torch.utils.data.DataLoader(tiny.data(480), tiny.BATCH, shuffle=True))


def fsdp_without_sampler():
    from torch.distributed.fsdp import fully_shard

    train(fully_shard(tiny.network()), batches=torch.utils.data.DataLoader(tiny.data(480), tiny.BATCH))


def copied_second_model():
    first, second = DDP(tiny.network()), DDP(torch.nn.Linear(8, 8))
    idle = tiny.sgd(copy.deepcopy(second.module))
    train(lambda inputs: first(second(inputs)), tiny.sgd(first), each_step=lambda step: step > 1 and idle.step())


def uneven():
    train(DDP(tiny.network(), process_group=dist.new_group()), batches=[*tiny.loader()][: 30 if ODD else 31])


def same_slices():
    train(batches=list(zip(*(tensor.split(16) for tensor in tiny.data().tensors), strict=True)))


def copied_model():
    network = tiny.network()
    train(DDP(network), tiny.sgd(copy.deepcopy(network)))


def copied_stage():
    from torch.distributed import pipelining

    part = [tiny.network()[:2], tiny.network()[2:]][dist.get_rank()]
    stage = pipelining.PipelineStage(part, dist.get_rank(), 2, torch.device("cpu"))
    schedule = pipelining.ScheduleGPipe(stage, 2, torch.nn.functional.mse_loss)
    optimizer = tiny.sgd(part if ODD else copy.deepcopy(part))
    for inputs, target in torch.utils.data.DataLoader(tiny.data(480), tiny.BATCH):
        optimizer.zero_grad()
        schedule.step(target=target) if ODD else schedule.step(inputs)
        optimizer.step()


def empty_stage(build_optimizer=False):
    """Two stages by send and recv. The first only reshapes."""
    part = tiny.network() if ODD else torch.nn.Flatten()
    optimizer = tiny.sgd(part) if ODD or build_optimizer else None
    for inputs, target in torch.utils.data.DataLoader(tiny.data(480), tiny.BATCH):
        if ODD:
            dist.recv(inputs, 0)
            tiny.loop(part, optimizer, [(inputs, target)])
        else:
            dist.send(part(inputs), 1)


def forgotten_stage():
    """The first stage has parameters and gradients, behind a checkpoint that hides them, and no optimizer."""
    part = tiny.network() if ODD else torch.nn.LayerNorm(tiny.data(1)[0][0].shape)
    optimizer = tiny.sgd(part) if ODD else None
    for inputs, target in torch.utils.data.DataLoader(tiny.data(480), tiny.BATCH):
        if ODD:
            dist.recv(inputs, 0)
            tiny.loop(part, optimizer, [(inputs.requires_grad_(), target)])
            dist.send(inputs.grad, 0)
        else:
            outputs = torch.utils.checkpoint.checkpoint(part, inputs.requires_grad_(), use_reentrant=True)
            dist.send(outputs.detach(), 1)
            dist.recv(gradient := torch.empty_like(outputs), 1)
            outputs.backward(gradient)


def empty_stage_with_optimizer():
    empty_stage(build_optimizer=True)


def slow_rank():
    """With buffers, the others wait in forward as well as in backward."""
    train(
        DDP(torch.nn.Sequential(torch.nn.BatchNorm1d(8), tiny.network())), each_step=lambda step: time.sleep(0.04 * ODD)
    )


def slow_backward():
    network = tiny.network()
    network[0].weight.register_hook(lambda gradient: time.sleep(0.04 * ODD))
    train(DDP(network))


def slow_input():
    train(batches=tiny.loader(collate_fn=lambda rows: time.sleep(0.04 * ODD) or torch.utils.data.default_collate(rows)))


def crowded():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    torch.set_num_threads(1 + 2 * ODD)
    train()


def other_torch():
    if ODD:
        torch.__version__ = "2.1.0"
    train()


def poisoned_batch():
    train(
        batches=((inputs / (step != 20 or not ODD), target) for step, (inputs, target) in enumerate(tiny.loader(), 1))
    )


def stuck_in_checkpoint(step):
    if ODD and step == STUCK_AT:
        time.sleep(3600)


def stuck():
    train(batches=[*tiny.loader()] * 3, each_step=stuck_in_checkpoint)


def stuck_with_the_gil():
    def hold(step):
        if step == 15:
            ctypes.PyDLL(None).sleep(3600) if ODD else dist.barrier()

    train(each_step=hold)


def barrier_in_finally():
    try:
        train(DDP(tiny.network(), process_group=dist.new_group()), each_step=lambda step: 1 / (not ODD or step - 15))
    finally:
        dist.barrier(dist.group.WORLD)


def timed_out():
    train(
        DDP(tiny.network(), process_group=dist.new_group(timeout=datetime.timedelta(seconds=8))),
        each_step=stuck_in_checkpoint,
    )


def joined_early():
    model = DDP(tiny.network())
    with model.join():
        train(model, batches=list(tiny.loader())[: 20 if ODD else 60])


if __name__ == "__main__":
    if sys.argv[1] == "alone":
        train(tiny.network(), batches=torch.utils.data.DataLoader(tiny.data(480), tiny.BATCH))
    else:
        dist.init_process_group("gloo")
        globals()[sys.argv[1]]()
        tiny.finish()
