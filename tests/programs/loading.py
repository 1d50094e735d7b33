"""Ways to feed a model: first the faulty ones, then sound ones that resemble them."""

import itertools
import random
import sys

import tiny
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils import data
from torch.utils.data import DataLoader, DistributedSampler, Subset, TensorDataset

SIZE, EPOCHS = 320, 3


def train(loader, before_epoch=lambda epoch: None, epochs=EPOCHS, limit=None):
    model = DDP(tiny.network())
    optimizer = tiny.sgd(model)
    for epoch in range(epochs):
        before_epoch(epoch)
        tiny.loop(model, optimizer, ((batch[0], batch[1]) for batch in itertools.islice(loader, limit)))


def sharded(dataset=None, workers=0, **options):
    dataset = tiny.data(SIZE) if dataset is None else dataset
    sampler = DistributedSampler(dataset, **options)
    return DataLoader(dataset, tiny.BATCH, sampler=sampler, num_workers=workers, persistent_workers=workers > 0)


def train_well(loader, **options):
    train(loader, loader.sampler.set_epoch, **options)


def own_part(size=SIZE):
    inputs, targets = tiny.data(size * dist.get_world_size()).tensors
    return TensorDataset(*(each[dist.get_rank() :: dist.get_world_size()] for each in (inputs, targets)))


def own_order(dataset):
    return DataLoader(dataset, tiny.BATCH, shuffle=True, generator=torch.Generator().manual_seed(dist.get_rank()))


class Augmented(data.Dataset):
    """Its inputs and targets differ each time. Only a class label stays the same."""

    def __init__(self, dataset, label=lambda index, target: int(target * 1000) % 10):
        self.dataset, self.label = dataset, label

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        inputs, target = self.dataset[index]
        return inputs + random.gauss(0, 0.01), target + random.gauss(0, 0.01), self.label(index, target)


class Arrays(data.Dataset):
    def __init__(self, inputs, targets):
        self.inputs, self.targets = inputs, targets

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        return self.inputs[index], self.targets[index]


class Files(data.Dataset):
    def __init__(self, folder, numbers):
        self.paths, self.disk = [f"{folder}/{number}" for number in numbers], tiny.data(2 * SIZE)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.disk[int(self.paths[index].rpartition("/")[2])]


class Stream(data.IterableDataset):
    def __init__(self, dataset, split=False, echoes=1):
        self.dataset, self.split, self.echoes = dataset, split, echoes

    def __iter__(self):
        worker = data.get_worker_info()
        indices = range(len(self.dataset))
        indices = indices[worker.id :: worker.num_workers] if self.split else indices
        for start in range(0, len(indices), tiny.BATCH):
            for index in list(indices[start : start + tiny.BATCH]) * self.echoes:
                yield self.dataset[index]


class Endless:
    def __init__(self, batches, each_lap=lambda lap: None):
        self.batch_sampler, self.each_lap = batches, each_lap

    def __iter__(self):
        for lap in itertools.count():
            self.each_lap(lap)
            yield from self.batch_sampler


class OwnShuffle:
    """A sampler that has an epoch, and does not say whether it shuffles."""

    def __init__(self):
        self.epoch = 0

    def __len__(self):
        raise AssertionError("the probe must not run a sampler's own code")

    def __iter__(self):
        return iter(random.Random(self.epoch).sample(range(SIZE), SIZE)[dist.get_rank() :: 2])


# epoch-order


def no_set_epoch():
    train(sharded())


def no_set_epoch_with_workers_and_augmentation():
    train(sharded(Augmented(tiny.data(SIZE)), workers=1))


def new_sampler_for_each_epoch():
    train((batch for _ in range(EPOCHS) for batch in sharded()), epochs=1)


def no_set_epoch_in_own_sampler():
    train(DataLoader(tiny.data(SIZE), tiny.BATCH, sampler=OwnShuffle()))


def no_set_epoch_in_endless_sampler():
    train(DataLoader(tiny.data(SIZE), batch_sampler=Endless(sharded().batch_sampler)), epochs=1, limit=60)


def first_batch_for_ever():
    loader = sharded()
    train((next(iter(loader)) for _ in range(60)), epochs=1)


def generator_seeded_in_each_epoch():
    loader = own_order(own_part(160))
    train(loader, lambda epoch: loader.generator.manual_seed(0))


def set_epoch():
    train_well(sharded(workers=2))


def endless_sampler():
    loader = sharded()
    endless = Endless(loader.batch_sampler, loader.sampler.set_epoch)
    train(DataLoader(loader.dataset, batch_sampler=endless), epochs=1, limit=60)


def validation_without_set_epoch():
    loader, validation = sharded(), sharded()
    train(loader, lambda epoch: (loader.sampler.set_epoch(epoch), [*validation]))


def unshuffled():
    train(sharded(shuffle=False))


def peek_and_one_epoch():
    loader = sharded(tiny.data())
    peeking = iter(loader)
    next(peeking), next(iter(loader))
    train(loader, epochs=1)


def dataset_reshuffles_itself():
    dataset = Subset(tiny.data(SIZE), list(range(SIZE)))
    train(sharded(dataset), lambda epoch: random.Random(epoch).shuffle(dataset.indices))


# duplicate-batches


def workers_repeat():
    train(DataLoader(Stream(own_part()), tiny.BATCH, num_workers=2), epochs=1)


def workers_repeat_with_augmentation():
    train(DataLoader(Stream(Augmented(own_part(160))), tiny.BATCH, num_workers=3), epochs=1)


def workers_share_a_generator():
    class Drawn(TensorDataset):
        generator = random.Random(dist.get_rank())

        def __getitem__(self, index):
            return super().__getitem__(self.generator.randrange(len(self)))

    train(sharded(Drawn(*tiny.data().tensors), workers=2), epochs=1)


def workers_split_the_stream():
    dataset = Augmented(own_part(), label=lambda index, target: index // 16)
    train(DataLoader(Stream(dataset, split=True), tiny.BATCH, num_workers=2), epochs=2)


def constant_data():
    constant = Subset(tiny.data(), [dist.get_rank()] * SIZE)
    train(DataLoader(Stream(constant), tiny.BATCH, num_workers=2), epochs=1)


def data_echoing():
    train(DataLoader(Stream(own_part(), split=True, echoes=2), tiny.BATCH, num_workers=2), epochs=1)


def several_updates_on_a_batch():
    train((batch for batch in sharded(workers=2) for _ in range(3)), epochs=1)


# data-coverage


def subset_sharded_again():
    train_well(sharded(Subset(tiny.data(2 * SIZE), range(dist.get_rank(), 2 * SIZE, 2))))


def slices_sharded_again():
    train_well(sharded(own_part()))


def own_arrays_sharded_again():
    inputs, targets = (each.numpy().copy() for each in tiny.data(3 * SIZE).tensors)
    rows = slice(dist.get_rank(), 2 * SIZE, 2)  # the rest is for validation
    train_well(sharded(Arrays(inputs[rows], targets[rows])))


def own_files_sharded_again():
    train_well(sharded(Files("data", range(dist.get_rank(), 2 * SIZE, 2))))


def files_in_each_ranks_folder():
    train_well(sharded(Files(f"copy{dist.get_rank()}", range(SIZE))))


def own_sampler_shards_again():
    class EveryOther:
        def __init__(self, sampler):
            self.sampler = sampler

        def __iter__(self):
            return itertools.islice(self.sampler, dist.get_rank(), None, 2)

    dataset = tiny.data(2 * SIZE)
    sampler = DistributedSampler(dataset)
    train(DataLoader(dataset, tiny.BATCH, sampler=EveryOther(sampler)), sampler.set_epoch)


def too_many_shards():
    train_well(sharded(tiny.data(4 * SIZE), num_replicas=8))


def a_seed_for_each_rank():
    train_well(sharded(seed=dist.get_rank()))


def drop_last_and_a_cap():
    dataset = tiny.data(1001)
    sampler = DistributedSampler(dataset, drop_last=True)
    train(DataLoader(dataset, tiny.BATCH, sampler=sampler, drop_last=True), sampler.set_epoch, limit=20)


def shared_subset():
    train_well(sharded(Subset(tiny.data(2 * SIZE), range(SIZE))))


def subset_sampler():
    sampler = data.SubsetRandomSampler(range(dist.get_rank(), SIZE, 2))
    train(DataLoader(tiny.data(), tiny.BATCH, sampler=sampler))


def weighted_sampler():
    sampler = data.WeightedRandomSampler([1] * SIZE, 160, generator=torch.Generator().manual_seed(dist.get_rank()))
    train(DataLoader(tiny.data(SIZE), tiny.BATCH, sampler=sampler))


# sharding


def unseeded_split():
    generator = torch.Generator().manual_seed(dist.get_rank())
    train(own_order(data.random_split(tiny.data(SIZE), [0.9, 0.1], generator)[0]), epochs=2)


def whole_dataset():
    train(own_order(tiny.data(SIZE)), epochs=2)


def whole_dataset_with_augmentation():
    train(own_order(Augmented(tiny.data(SIZE))), epochs=2)


def one_shard_for_all():
    train_well(sharded(rank=0))


def one_stream_for_all():
    train(DataLoader(Stream(tiny.data(480)), tiny.BATCH), epochs=1)


def one_stream_with_augmentation():
    train(DataLoader(Stream(Augmented(tiny.data(480))), tiny.BATCH), epochs=1)


def with_replacement():
    dataset, generator = tiny.data(SIZE), torch.Generator().manual_seed(dist.get_rank())
    sampler = data.RandomSampler(dataset, replacement=True, generator=generator)
    train(DataLoader(dataset, tiny.BATCH, sampler=sampler), epochs=2)


def split_by_rank():
    train(own_order(own_part()), epochs=2)


def split_by_rank_with_equal_labels():
    train(own_order(Augmented(own_part(), label=lambda index, target: index % 10)), epochs=2)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    globals()[sys.argv[1]]()
    tiny.finish()
