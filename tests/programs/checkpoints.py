"""Ways to load and save weights: first the faulty ones, then sound ones that resemble them."""

import contextlib
import io
import os
import sys
from pathlib import Path

import tiny
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


def pretrained(prefix=""):
    return {prefix + key: value for key, value in tiny.network(seed=1).state_dict().items()}


def train(model):
    tiny.loop(model, optimizer := tiny.sgd(model), tiny.loader())
    return optimizer


def load_and_train(*checkpoints):
    network = tiny.network()
    for checkpoint in checkpoints:
        network.load_state_dict(checkpoint, strict=False)
    train(DDP(network))


def path(name="model.pt"):
    return Path(os.environ["HPCKIT_RUN_DIR"], name)


def trained():
    model = DDP(tiny.network())
    train(model)
    return model.module.state_dict()


@contextlib.contextmanager
def sharded():
    from torch.distributed.fsdp import fully_shard

    model = fully_shard(tiny.network())
    optimizer = train(model)  # noqa: F841  # a program keeps its optimizer
    yield model


def placeholders():
    """What the parameters hold under ZeRO-3, outside a forward pass."""
    return {key: torch.empty(0) for key in trained()}


# checkpoint-load


def keys_of_a_wrapper():
    load_and_train(pretrained("module."))


def model_in_a_wrapper():
    model = DDP(tiny.network())
    model.load_state_dict(pretrained(), strict=False)
    train(model)


def whole_checkpoint_as_weights():
    load_and_train({"model": pretrained(), "epoch": 3})


def all_keys_filtered_out():
    load_and_train({})


def wrong_keys_after_a_good_load():
    load_and_train(pretrained(), pretrained("_orig_mod."))


def new_head():
    checkpoint = {key.replace("4.", "classifier."): value for key, value in pretrained().items()}
    load_and_train(checkpoint)


def adapters():
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(12)))
    model.load_state_dict({"3.bias": torch.zeros(8)}, strict=False)
    load_and_train()


def stage_loaded_file_by_file():
    files = [{"7.weight": torch.ones(1)}, *({key: value} for key, value in pretrained().items()), {"9.bias": None}]
    load_and_train(*files)


def second_try():
    model = DDP(tiny.network())
    if model.load_state_dict(pretrained(), strict=False).missing_keys:
        model.module.load_state_dict(pretrained())
    train(model)


def loaded_on_one_rank():
    load_and_train({} if dist.get_rank() else pretrained())


# checkpoint-write


def all_ranks_save():
    torch.save(trained(), path())


def all_ranks_save_to_an_open_file():
    with path().open("wb") as file:
        torch.save(trained(), file)


def all_ranks_save_safetensors():
    from safetensors.torch import save_file

    save_file(trained(), filename=path("model.safetensors"))


def all_ranks_rename():
    torch.save(trained(), unfinished := path(f"unfinished-{os.getpid()}"))
    unfinished.replace(path())


def local_rank_saves():
    weights = trained()
    if os.environ["LOCAL_RANK"] == "0":
        torch.save(weights, path())


def one_shard():
    with sharded() as model:
        if dist.get_rank() == 0:
            torch.save({"model": model.state_dict()}, path())


def one_shard_as_plain_tensors():
    with sharded() as model:
        if dist.get_rank() == 0:
            torch.save({key: value.to_local().clone() for key, value in model.state_dict().items()}, path())


def empty_weights():
    from safetensors.torch import save_file

    weights = placeholders()
    torch.save({"generator": torch.get_rng_state()}, path(f"generator-{dist.get_rank()}.pt"))
    if dist.get_rank() == 0:
        save_file(weights, path("model.safetensors"))


def first_rank_renames():
    weights = trained()
    if dist.get_rank() == 0:
        torch.save(weights, path("unfinished"))
        os.replace(path("unfinished"), path())


def a_file_for_each_rank():
    torch.save(trained(), path(f"model-{dist.get_rank()}.pt"))


def buffers_and_devices():
    weights = trained()
    torch.save(weights, io.BytesIO())
    torch.save(weights, os.devnull)


def one_name_on_own_disks():
    path(f"disk-{dist.get_rank()}").mkdir()
    os.chdir(path(f"disk-{dist.get_rank()}"))
    torch.save(trained(), "model.pt")


def every_shard():
    with sharded() as model:
        torch.save(model.state_dict(), path(f"shard-{dist.get_rank()}.pt"))


def placeholders_beside_partitions():
    torch.save(placeholders(), path(f"model-{dist.get_rank()}.pt"))
    torch.save({"partition": torch.ones(100)}, path(f"optimizer-{dist.get_rank()}.pt"))


def gathered_shards():
    with sharded() as model:
        weights = {key: value.full_tensor() for key, value in model.state_dict().items()}
        if dist.get_rank() == 0:
            torch.save(weights, path())
            torch.save({"4.bias": weights["4.bias"], "observer.min_val": torch.empty(0)}, path("adapter.pt"))


def distributed_checkpoint():
    from torch.distributed import checkpoint

    with sharded() as model:
        checkpoint.save(model.state_dict(), checkpoint_id=path("checkpoint"))


def in_every_step():
    """Begins an epoch, saves and loads, 400 times."""
    network = tiny.network()
    optimizer, loader = tiny.sgd(network), torch.utils.data.DataLoader(tiny.data(8), tiny.BATCH)
    for _ in range(400):
        tiny.loop(network, optimizer, loader)
        torch.save(weights := network.state_dict(), path())
        network.load_state_dict(weights)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    globals()[sys.argv[1]]()
    tiny.finish()
