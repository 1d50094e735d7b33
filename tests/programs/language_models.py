"""Trains a tiny model on ids for 12 steps, in the way that the argument names, and prints its tokens in each step."""

import json
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import hpckit

VOCABULARY, LENGTH, BATCH = 50, 10, 4
case = sys.argv[1]
hpckit.init()
torch.manual_seed(0)
IDS = torch.randint(1, VOCABULARY, (48 * dist.get_world_size(), LENGTH + 1))
MASKS = (torch.arange(LENGTH + 1) < torch.randint(3, LENGTH, (len(IDS), 1))).long()


class LanguageModel(nn.Module):
    def __init__(self, padding_idx=None):
        super().__init__()
        self.places = nn.Embedding(LENGTH + 1, 8)
        self.embed = nn.Embedding(VOCABULARY, 8, padding_idx)
        self.head = nn.Linear(8, VOCABULARY)

    def forward(self, ids):
        return self.head(self.places(torch.arange(ids.shape[1])) + self.embed(ids)).mean(2)


class WithMask(LanguageModel):
    def forward(self, input_ids, attention_mask=None):
        return super().forward(input_ids) * attention_mask


class WithLengths(LanguageModel):
    def forward(self, ids, lengths):
        return super().forward(ids) / lengths[:, None]


class Recomputed(LanguageModel):
    def forward(self, ids):
        return checkpoint(super().forward, ids, use_reentrant=False)


class Tabular(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(VOCABULARY, 8), nn.Linear(8, 1)

    def forward(self, ids):
        return self.head(self.embedding(ids))


def loader(rows):
    return DataLoader(rows, BATCH, sampler=DistributedSampler(rows))


def slices():
    return ((IDS[at : at + BATCH], MASKS[at : at + BATCH]) for at in range(0, 48, BATCH))


def batches():
    """Yield the model's arguments, and the tokens in them."""
    if case in ("padded", "packed"):
        masks = MASKS * (1 + (torch.arange(LENGTH + 1) > 1)) if case == "packed" else MASKS
        rows = [{"input_ids": ids, "attention_mask": mask} for ids, mask in zip(IDS, masks, strict=True)]
        return (((), batch, batch["attention_mask"].count_nonzero()) for batch in loader(rows))
    if case == "shifted":
        return (((ids[:, :-1],), {}, BATCH * LENGTH) for (ids,) in loader(TensorDataset(IDS)))
    if case == "mask_without_loader":
        return (((ids, mask), {}, mask.sum()) for ids, mask in slices())
    if case == "padding_index":
        return (((ids * mask,), {}, mask.sum()) for ids, mask in slices())
    if case == "lengths":
        return (((ids, mask.sum(1)), {}, None) for ids, mask in slices())
    return (((ids,), {}, None if case == "categorical" else ids.numel()) for ids, _ in slices())


kinds = dict.fromkeys(("padded", "packed", "mask_without_loader"), WithMask)
kinds |= {"lengths": WithLengths, "recomputed": Recomputed, "categorical": Tabular}
model = kinds.get(case, LanguageModel)(*[0] * (case == "padding_index"))
if case == "compiled":
    model = torch.compile(model, backend="eager", fullgraph=True)
if case == "tensor_parallel":
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import parallel

    parallel.parallelize_module(model, init_device_mesh("cpu", (2,)), {"head": parallel.ColwiseParallel()})
model = model if case in ("plain", "tensor_parallel") else nn.parallel.DistributedDataParallel(model)
optimizer, counts = torch.optim.SGD(model.parameters(), 0.1, foreach=False), []
for args, kwargs, tokens in batches():
    optimizer.zero_grad()
    passes = 2 if case == "accumulated" else 1
    for _ in range(passes):
        (model(*args, **kwargs).square().mean() / passes).backward()
    optimizer.step()
    counts.append(tokens and int(tokens) * passes)
    with torch.no_grad():  # an evaluation
        model(*args, **kwargs)
print(json.dumps({"tokens": counts}))
dist.destroy_process_group()
