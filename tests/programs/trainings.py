"""Programs that train several models in one process, and programs that only look so. The argument names one."""

import copy
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import hpckit

hpckit.init()
torch.manual_seed(0)
X = torch.randn(160 * dist.get_world_size(), 12)
DATA = TensorDataset(X, (X[:, :3] * 3).argmax(1))


def network():
    return nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 3))


def wrapped(model):
    return nn.parallel.DistributedDataParallel(model)


def adam(model, lr=0.02):
    return torch.optim.Adam(model.parameters(), lr)


def fit(model, optimizer, epochs=range(4), sharded=True, after_epoch=lambda: None):
    sampler = DistributedSampler(DATA) if sharded else DistributedSampler(DATA, num_replicas=1, rank=0)
    loader = DataLoader(DATA, 16, sampler=sampler)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(epochs) * len(loader))
    for epoch in epochs:
        sampler.set_epoch(epoch)
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            schedule.step()
        after_epoch()


def accuracy(model):
    with torch.no_grad():
        return (model(X).argmax(1) == DATA.tensors[1]).float().mean()


def seeds(fault=None):
    for seed in range(3):
        torch.manual_seed(seed)
        is_faulty = seed == 1
        model = network() if is_faulty and fault == "no_ddp" else wrapped(network())
        optimizer = adam(model, 1e-6 if is_faulty and fault == "low_rate" else 0.02)
        hpckit.log(split="val", accuracy=accuracy(model))
        fit(model, optimizer, sharded=not (is_faulty and fault == "no_sampler"))
        hpckit.log(split="val", accuracy=accuracy(model))
        print(f"test_accuracy={accuracy(model):.4f}")


def same_seed():
    for lr in (0.01, 0.02, 0.03):
        torch.manual_seed(0)
        model = wrapped(network())
        fit(model, adam(model, lr))


def reset_in_place():
    model = wrapped(network())
    for _ in range(3):
        model.apply(lambda layer: getattr(layer, "reset_parameters", lambda: None)())
        fit(model, adam(model))


def reloaded_with_one_optimizer():
    model = wrapped(network())
    optimizer = adam(model)
    initial = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
    for _ in range(3):
        model.load_state_dict(initial[0])
        optimizer.load_state_dict(copy.deepcopy(initial[1]))
        fit(model, optimizer)


def made_in_advance():
    models = [wrapped(network()) for _ in range(3)]
    for model, optimizer in [(model, adam(model)) for model in models]:
        fit(model, optimizer, range(7))


def widths():
    for width in (8, 24, 32):
        model = wrapped(nn.Sequential(nn.Linear(12, width), nn.ReLU(), nn.Linear(width, 3)))
        fit(model, adam(model))


def few_weights_and_a_closure():
    for _ in range(10):
        model = wrapped(nn.Linear(4, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.05)
        for x in X[dist.get_rank() :: 2, :4].split(8):

            def closure(model=model, optimizer=optimizer, x=x):
                optimizer.zero_grad()
                (model(x) - x.sum(1, keepdim=True)).square().mean().backward()

            optimizer.step(closure)


def one(seed):
    torch.manual_seed(int(seed))
    model = wrapped(network())
    if os.path.exists(path := os.environ["HPCKIT_RUN_DIR"] + "/model.pt") and seed == "0":
        model.load_state_dict(torch.load(path))
    fit(model, adam(model))
    torch.save(model.state_dict(), path)


def second_phase():
    model = wrapped(network())
    fit(model, torch.optim.Adam(model.module[2].parameters(), 0.02), range(2))
    fit(model, torch.optim.Adam(model.module[0].parameters(), 0.02), range(2, 4))
    fit(model, adam(model, 0.005), range(4, 6))


def resumed_from_the_best():
    model, saved = wrapped(network()), []
    fit(model, adam(model), after_epoch=lambda: saved.append(copy.deepcopy(model.state_dict())))
    model = wrapped(network())
    optimizer = adam(model, 0.005)
    model.load_state_dict(saved[1])
    fit(model, optimizer, range(4, 8))


def copied():
    model = wrapped(network())
    fit(model, adam(model))
    student = wrapped(copy.deepcopy(model.module))
    fit(student, adam(student, 0.005), range(4, 8), after_epoch=lambda: model.load_state_dict(student.state_dict()))


def linear_evaluations():
    def evaluate():
        head = nn.Linear(12, 3)
        optimizer = adam(head)
        for _ in range(12):
            optimizer.zero_grad()
            nn.functional.cross_entropy(head(X), DATA.tensors[1]).backward()
            optimizer.step()
        hpckit.log(split="val", accuracy=accuracy(head))

    model, epochs = wrapped(network()), iter(range(4))
    fit(model, adam(model), after_epoch=lambda: next(epochs) < 3 and dist.get_rank() == 0 and evaluate())


def late_partner(fault=None):
    """A second model begins to learn beside the first after a warm-up, as a discriminator or an actor does."""
    first, second = wrapped(network()), network() if fault else wrapped(network())
    optimizers = {first: adam(first), second: adam(second)}
    for step in range(60):
        x, y = DATA[torch.arange(16) * 2 + dist.get_rank() + step % 10 * 32]
        for model in (first, second) if step >= 20 and step % 2 == 0 else (first,):
            optimizers[model].zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizers[model].step()


def rate_search():
    model = wrapped(network())
    initial, optimizer = copy.deepcopy(model.state_dict()), adam(model)
    for step in range(30):
        optimizer.param_groups[0]["lr"] = 1e-5 * 1.7**step
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(X[:16]), DATA.tensors[1][:16]).backward()
        optimizer.step()
    model.load_state_dict(initial)
    fit(model, adam(model))


globals()[sys.argv[1]](*sys.argv[2:])
dist.destroy_process_group()
