"""Trains a tiny language model in each of torch's parallel layouts: `meshes.py LAYOUT [FAULT]`.

It prints its own steps, losses and samples. The meshes have no names, unless a layout is about them.
"""

import contextlib
import os
import sys
import time
import warnings

import tiny
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp, pipelining
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, parallel
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

STEPS, WORDS, WIDTH, LENGTH = 24, 12, 16, 4
CPU = torch.device("cpu")
LAYOUT, FAULT = (*sys.argv[1:], None)[:2]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 32), nn.Linear(32, WIDTH)

    def forward(self, hidden):
        return hidden + self.down(self.up(self.norm(hidden)).tanh())


class Language(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(20 if FAULT == "deep" else 2)))
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, words):
        return self.head(self.blocks(self.embedding(words)))


def cross_entropy(logits, labels):
    return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def batches(replica, replicas):
    """Give one replica's share of the data, or a faulty one."""
    if FAULT == "same_batches":
        replica = 0
    elif FAULT == "global_rank":
        replica, replicas = RANK, WORLD
    elif FAULT == "tensor_rank":
        replica = RANK % 2
    words = torch.randint(WORDS, (STEPS * tiny.BATCH * replicas, LENGTH), generator=torch.Generator().manual_seed(0))
    dataset = TensorDataset(words, (words + 1) % WORDS)
    if FAULT in ("no_loader", "own_seeds"):
        generator = torch.Generator().manual_seed(RANK if FAULT == "own_seeds" else replica)
        return (dataset[torch.randint(len(words), (tiny.BATCH,), generator=generator)] for _ in range(STEPS))
    return DataLoader(dataset, tiny.BATCH, sampler=DistributedSampler(dataset, replicas, replica))


def train(model, data, before_update=lambda: None, optimizer=None):
    trained = [each for name, each in model.named_parameters() if FAULT != "left_out" or "blocks.1" not in name]
    optimizer, losses = optimizer or torch.optim.Adam(trained, 0.02, foreach=False), []
    model = torch.compile(model, backend="eager", fullgraph=LAYOUT == "tp") if FAULT == "compiled" else model
    for words, labels in data:
        if FAULT == "slow" and RANK == 1:
            time.sleep(0.25)
        count = 2 if FAULT in ("accumulating", "without_sync", "thrown_away") else 1
        losses.append(0.0)
        for index, (inputs, target) in enumerate(zip(words.chunk(count), labels.chunk(count), strict=True)):
            if (not index and FAULT != "never_cleared") or FAULT == "thrown_away":
                optimizer.zero_grad()
            with model.no_sync() if FAULT == "without_sync" and not index else contextlib.nullcontext():
                loss = cross_entropy(model(inputs), target) / count
                loss.backward()
            losses[-1] += loss.item()
        before_update()
        optimizer.step()
    return losses


def mesh_of(*sizes):
    """Make a mesh whose names say nothing, and return it and its dimensions."""
    names = tuple("abc"[: len(sizes)])
    mesh = dist.init_device_mesh("cpu", sizes, mesh_dim_names=names)
    return mesh, *(mesh[name] for name in names)


def shard(model, mesh=None, **options):
    for block in model.blocks:
        fsdp.fully_shard(block, mesh=mesh)
    return model if FAULT == "no_root" else fsdp.fully_shard(model, mesh=mesh, **options)


def split(model, mesh):
    plan = {"blocks.*.up": parallel.ColwiseParallel(), "blocks.*.down": parallel.RowwiseParallel()}
    return parallel.parallelize_module(model, mesh, plan)


def ddp():
    return train(DDP(Language()), batches(RANK, WORLD))


def replicate():
    from torch.distributed._composable import replicate

    return train(replicate(Language()), batches(RANK, WORLD))


def fsdp1(**options):
    policy = fsdp.wrap.ModuleWrapPolicy([Block])
    model = fsdp.FullyShardedDataParallel(Language(), auto_wrap_policy=policy, device_id=CPU, **options)
    return train(model, batches(RANK, WORLD))


def fsdp1_original_parameters():
    return fsdp1(use_orig_params=True)


def fsdp1_unsharded():
    return fsdp1(sharding_strategy=fsdp.ShardingStrategy.NO_SHARD)


def fsdp1_hybrid():
    return fsdp1(sharding_strategy=fsdp.ShardingStrategy.HYBRID_SHARD, device_mesh=mesh_of(2, 2)[0])


def fsdp2():
    return train(shard(Language()), batches(RANK, WORLD))


def fsdp2_root_by_hand():
    """Only the blocks are sharded, and the program averages the gradients of the rest."""
    model = Language()
    for block in model.blocks:
        fsdp.fully_shard(block)
    for parameter in (*model.embedding.parameters(), *model.head.parameters()):
        parameter.register_post_accumulate_grad_hook(lambda each: dist.all_reduce(each.grad.div_(WORLD)))
    return train(model, batches(RANK, WORLD))


def fsdp2_own_heads():
    """Each rank has its own head, and says so."""
    model = Language()
    return train(shard(model, ignored_params=set(model.head.parameters())), batches(RANK, WORLD))


def fsdp2_in_halves():
    """The mesh's other dimension is forgotten, so each half trains a model of its own."""
    return train(shard(Language(), mesh_of(2, 2)[2]), batches(RANK, WORLD))


def hsdp():
    model = shard(Language(), mesh_of(2, 2)[0])
    if FAULT == "no_all_reduce":
        model.register_forward_pre_hook(lambda *_: setattr(dist, "all_reduce", lambda *args, **kwargs: None))
    return train(model, batches(RANK, WORLD))


def tp():
    model = split(Language(RANK if FAULT == "seeded_by_rank" else 0), dist.init_device_mesh("cpu", (WORLD,)))
    norms = [parameter for block in model.blocks for parameter in block.norm.parameters()]

    def clip():  # BLOOM's bug
        if FAULT in ("clipped_on_one_rank", "deep") and RANK == 0:
            nn.utils.clip_grad_norm_(norms, 0.01)
        elif FAULT in ("norm_drifts", "head_drifts") and RANK == 0:
            (norms[0] if FAULT == "norm_drifts" else model.head.bias).grad.neg_()

    return train(model, batches(0, 1), clip, tiny.sgd(model, 0.3 if FAULT != "deep" else 0.01))


def tp_by_hand():
    """Each rank scales its own half of the hidden units, by a plain tensor."""
    model = split(Language(), mesh_of(WORLD)[0])
    for block in model.blocks:
        owner = block.up if FAULT == "in_a_standard_layer" else block
        owner.gain = nn.Parameter(torch.ones(16) + (RANK if FAULT == "in_a_standard_layer" else 0))
        if FAULT == "marked":
            owner.gain.tensor_model_parallel = True
        block.up.register_forward_hook(lambda module, inputs, output, gain=owner.gain: output * gain)
    return train(model, batches(0, 1))


def tp_broadcast():
    """Each rank reads its own batches, and all then train on rank 0's."""

    def broadcast(data):
        for batch in data:
            for tensor in batch:
                dist.broadcast(tensor, 0)
            yield batch

    return train(split(Language(), mesh_of(WORLD)[0]), broadcast(batches(RANK, WORLD)))


def tp_sequence():
    plan = {
        "embedding": parallel.RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)),
        "blocks.*.norm": parallel.SequenceParallel(),
        "blocks.*.up": parallel.ColwiseParallel(input_layouts=Shard(1)),
        "blocks.*.down": parallel.RowwiseParallel(output_layouts=Shard(1)),
        "head": parallel.ColwiseParallel(input_layouts=Shard(1), output_layouts=Replicate()),
    }
    return train(parallel.parallelize_module(Language(), mesh_of(WORLD)[0], plan), batches(0, 1))


def tp_split_batch():
    """The first layer gathers the ranks' different batches."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(WORDS, 32), nn.Tanh(), nn.Linear(32, WORDS))
    plan = {
        "0": parallel.ColwiseParallel(input_layouts=Shard(0)),
        "2": parallel.RowwiseParallel(output_layouts=Shard(0)),
    }
    data = ((nn.functional.one_hot(words, WORDS).float(), labels) for words, labels in batches(RANK, WORLD))
    return train(parallel.parallelize_module(model, mesh_of(WORLD)[0], plan), data)


def fsdp_tp():
    _, data, tensor = mesh_of(2, 2)
    model = shard(split(Language(RANK if FAULT == "seeded_by_rank" else 0), tensor), data)
    return train(model, batches(data.get_local_rank(), 2))


def fsdp_tp_misnamed():
    """The outer dimension splits the layers, and the names say the opposite."""
    mesh = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("tp", "dp"))
    return train(shard(split(Language(), mesh["dp"]), mesh["tp"]), batches(mesh["tp"].get_local_rank(), 2))


def fsdp1_tp():
    _, data, tensor = mesh_of(2, 2)
    model = split(Language(RANK if FAULT == "seeded_by_rank" else 0), tensor)
    model = fsdp.FullyShardedDataParallel(model, device_mesh=data, device_id=CPU, use_orig_params=True)
    return train(model, batches(data.get_local_rank(), 2))


def tp_replicas_by_hand():
    _, data, tensor = mesh_of(2, 2)
    model = split(Language(), tensor)

    def average():
        for parameter in model.parameters() if FAULT != "not_averaged" else ():
            gradient = getattr(parameter.grad, "_local_tensor", parameter.grad)
            dist.all_reduce(gradient.div_(2), group=data.get_group())

    return train(model, batches(data.get_local_rank(), 2), average)


def ddp_tp_by_hand():
    """DDP is given one dimension, and the program splits the blocks over the other by its own collectives."""
    from torch.distributed.nn.functional import all_reduce

    _, data, tensor = mesh_of(2, 2)
    model = Language()
    torch.manual_seed(tensor.get_local_rank())
    for block in model.blocks:
        block.up, block.down = nn.Linear(WIDTH, 16), nn.Linear(16, WIDTH, bias=False)
        block.down.register_forward_hook(lambda module, inputs, output: all_reduce(output, group=tensor.get_group()))
    return train(DDP(model, process_group=data.get_group()), batches(data.get_local_rank(), 2))


def ddp_in_halves():
    """Each half trains a model of its own."""
    return train(DDP(Language(), process_group=mesh_of(2, 2)[1].get_group()), batches(RANK, WORLD))


def fsdp_context():
    """FSDP shards over all ranks, of which two at a time share their sequences."""
    from torch.distributed.tensor.experimental import context_parallel

    _, data, context = mesh_of(WORLD // 2, 2)

    def in_halves(data):
        for batch in data:
            with context_parallel(context, buffers=list(batch), buffer_seq_dims=[1, 1], no_restore_buffers=set(batch)):
                yield batch

    return train(shard(Language()), in_halves(batches(data.get_local_rank(), WORLD // 2)))


def pp():
    _, stages, data = mesh_of(2, WORLD // 2)
    whole, index = Language(), stages.get_local_rank()
    part = nn.Sequential(whole.blocks[1], whole.head) if index else nn.Sequential(whole.embedding, whole.blocks[0])
    if LAYOUT == "pp_fsdp":
        fsdp.fully_shard(part, mesh=data)
    elif LAYOUT == "pp_ddp":
        part = DDP(part, process_group=data.get_group())
    # Given the shapes, as DDP does not survive the passes by which a stage infers them.
    hidden = torch.empty(tiny.BATCH // 2, LENGTH, WIDTH, requires_grad=True)
    words, logits = torch.zeros(hidden.shape[:2], dtype=torch.long), hidden[..., :WORDS].contiguous()
    shapes = {"input_args": hidden if index else words, "output_args": logits if index else hidden}
    stage = pipelining.PipelineStage(part, index, 2, CPU, group=stages.get_group(), **shapes)
    schedule = pipelining.Schedule1F1B(stage, 2, loss_fn=cross_entropy)
    optimizer, losses = torch.optim.Adam(part.parameters(), 0.02), []
    for words, labels in batches(data.get_local_rank(), WORLD // 2):
        parts = []
        if FAULT != "never_cleared":
            optimizer.zero_grad()
        schedule.step(target=labels, losses=parts) if index else schedule.step(words)
        optimizer.step()
        losses.append(torch.stack(parts).mean().item() if index else None)
    return losses


pp_fsdp = pp_ddp = pp


def dtensor_by_hand():
    """Nothing says what the mesh is for."""
    mesh, model = dist.init_device_mesh("cpu", (WORLD,)), Language()
    weight = nn.Parameter(distribute_tensor(model.head.weight.detach(), mesh, [Shard(0)]))
    model.head = _Gathering(weight)
    return train(model, batches(0, 1))


class _Gathering(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = weight

    def forward(self, hidden):
        return hidden @ self.weight.full_tensor().T


class Critic(nn.Sequential):
    pass


def two_models():
    """A second model, with an optimizer of its own, learns beside the first."""
    actor = DDP(Language())
    torch.manual_seed(RANK if FAULT == "seeded_by_rank" else 0)
    critic = (nn.Sequential if FAULT == "unnamed" else Critic)(nn.Linear(LENGTH, 8), nn.Tanh(), nn.Linear(8, 1))
    critic = critic if FAULT else DDP(critic)
    second = torch.optim.SGD(critic.parameters(), 0.001)

    def with_critic(data):
        for words, labels in data:
            yield words, labels
            second.zero_grad()
            nn.functional.mse_loss(critic(words.float()), labels[:, :1].float()).backward()
            second.step()

    return train(actor, with_critic(batches(RANK, WORLD)))


def experts():
    """Each rank has an expert of its own, outside DDP, and the ranks swap their tokens."""
    from torch.distributed.nn.functional import all_to_all_single

    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.shared = Language()
            torch.manual_seed(RANK)
            self.local = nn.Linear(WORDS, WORDS)

        def forward(self, words):
            logits = self.shared(words)
            swapped = self.local(all_to_all_single(torch.empty_like(logits), logits))
            return logits + all_to_all_single(torch.empty_like(logits), swapped)

    model = Mixture()
    if FAULT == "undeclared":
        model.shared = DDP(model.shared)
        return train(model, batches(RANK, WORLD))
    DDP._set_params_and_buffers_to_ignore_for_model(model, ["local.weight", "local.bias"])
    return train(DDP(model), batches(RANK, WORLD))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    dist.init_process_group("gloo")
    RANK, WORLD = dist.get_rank(), int(os.environ["WORLD_SIZE"])
    tiny.report(rank=RANK, losses=globals()[LAYOUT]())
    tiny.finish()
