"""`framework_faults.py FRAMEWORK WORD...` trains with Lightning, Accelerate or the Trainer, on two CPU ranks.

With no words each program is sound. Each word changes one thing, in the way that the framework's users would.
"""

import os
import sys

import tiny
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

WORDS = set(sys.argv[2:])
SAMPLES, EPOCHS = 480, 3


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Linear(8, 32)
        self.body = nn.Sequential(nn.Linear(32, 32), nn.LayerNorm(32), nn.Tanh(), nn.Dropout(0.05))
        self.head = nn.Linear(32, 1)
        if "frozen-stem" in WORDS or "reentrant" in WORDS:
            self.stem.requires_grad_(False)
        if WORDS & {"pretrained", "prefixed-keys"}:
            prefix = "module." if "prefixed-keys" in WORDS else ""
            weights = {prefix + name: value for name, value in self.state_dict().items() if "head" not in name}
            self.load_state_dict(weights, strict=False)

    def forward(self, inputs, labels):
        hidden = self.stem(inputs.to(self.stem.weight.dtype))
        if "reentrant" in WORDS:
            hidden = torch.utils.checkpoint.checkpoint(self.body, hidden, use_reentrant=True)
        else:
            hidden = self.body(hidden)
        outputs = self.head(hidden.detach() if "detached" in WORDS else hidden).float()
        targets = labels.float()[:, 0] if "flat-labels" in WORDS else labels.float()
        return {"loss": nn.functional.mse_loss(outputs, targets)}


class Stream(IterableDataset):
    def __iter__(self):
        share = rows()[torch.distributed.get_rank() :: 2]
        worker = torch.utils.data.get_worker_info()
        return iter(share if "workers-repeat" in WORDS else share[worker.id :: worker.num_workers])


def rows():
    return [{"inputs": inputs, "labels": labels} for inputs, labels in tiny.data(SAMPLES)]


def make_loader():
    if WORDS & {"stream", "workers-repeat"}:
        return DataLoader(Stream(), tiny.BATCH, num_workers=2)
    if "own-sampler" in WORDS:
        sampler = DistributedSampler(rows(), 2, int(os.environ["RANK"]))  # Lightning has no process group yet
        return DataLoader(rows(), tiny.BATCH, sampler=sampler)
    return DataLoader(rows(), tiny.BATCH, shuffle=True)


def make_optimizer(network):
    trained = [*network.stem.parameters(), *network.body.parameters()] if "no-head" in WORDS else network.parameters()
    return torch.optim.AdamW(trained, lr=1e-3 if "bf16" in WORDS else 1e-2)


def linear_decay(optimizer, steps):
    return lr_scheduler.LambdaLR(optimizer, lambda step: max(0, 1 - step / steps))


def save(network, is_first_rank):
    if is_first_rank or "all-save" in WORDS:
        torch.save(network.state_dict(), "weights.pt")


def lightning():
    import lightning
    from lightning.pytorch.plugins import MixedPrecision

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network, self.automatic_optimization = Network(), "manual" not in WORDS

        def training_step(self, batch):
            loss = self.network(**batch)["loss"]
            if not self.automatic_optimization:
                self.update(loss)
            return loss

        def update(self, loss):
            if "never-cleared" not in WORDS:
                self.optimizers().zero_grad()
            self.manual_backward(loss)
            if "scaler" in WORDS:  # Lightning unscales only inside step()
                nn.utils.clip_grad_norm_(self.parameters(), 1)
            self.optimizers().step()
            if "never-stepped" not in WORDS:
                self.lr_schedulers().step()

        def validation_step(self, batch):
            self.network(**batch)

        def on_train_epoch_end(self):
            if "left-in-eval" in WORDS:
                self.eval()
            save(self.network, self.trainer.is_global_zero)

        def configure_optimizers(self):
            optimizer = make_optimizer(self.network)
            schedule = lr_scheduler.CosineAnnealingLR(optimizer, 90)
            if "decay-each-step" in WORDS:
                schedule = lr_scheduler.StepLR(optimizer, 1)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    options = {"logger": False, "enable_progress_bar": False, "use_distributed_sampler": "no-sampler" not in WORDS}
    if "manual" not in WORDS:
        options |= {"gradient_clip_val": 1, "accumulate_grad_batches": 2 if "accumulate" in WORDS else 1}
    if WORDS & {"scaler", "overflow"}:
        scaler = torch.amp.GradScaler("cpu", 2.0 ** (126 if "overflow" in WORDS else 10), backoff_factor=0.99)
        options["plugins"] = MixedPrecision("16-mixed", "cpu", scaler)
    elif "bf16" in WORDS:
        options["precision"] = "bf16-true"
    strategy = "ddp_find_unused_parameters_true" if "detached" in WORDS else "ddp"
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy=strategy, max_epochs=EPOCHS, **options)
    trainer.fit(Module(), make_loader(), DataLoader(rows()[:32], tiny.BATCH))


def accelerate():
    import accelerate

    micro_batches = 2 if "accumulate" in WORDS else 1
    accelerator, network = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=micro_batches), Network()
    optimizer, loader = make_optimizer(network), make_loader()
    # A prepared scheduler takes a step for each rank, so its length counts the batches of all ranks.
    batches = SAMPLES // tiny.BATCH // (2 if "length-of-one-rank" in WORDS else 1)
    schedule = linear_decay(optimizer, EPOCHS * batches // micro_batches)
    model, optimizer, schedule = accelerator.prepare(network, optimizer, schedule)
    loader = loader if "unprepared" in WORDS else accelerator.prepare(loader)
    for epoch in range(EPOCHS):
        if epoch == 0 or "left-in-eval" not in WORDS:
            model.train()
        for batch in loader:
            with accelerator.accumulate(model):
                if "clears-first" in WORDS:
                    optimizer.zero_grad()
                accelerator.backward(model(**batch)["loss"])
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1)
                optimizer.step()
                schedule.step()
                if "never-cleared" not in WORDS:
                    optimizer.zero_grad()
        model.eval()
        with torch.no_grad():
            model(**next(iter(DataLoader(rows(), 32))))
        save(network, accelerator.is_main_process)


def trainer():
    import transformers

    class Saver(transformers.TrainerCallback):
        def on_epoch_end(self, args, state, control, model, **_):
            save(model, state.is_world_process_zero)

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return make_loader() if "unprepared" in WORDS else super().get_train_dataloader()

    network = Network().to(torch.bfloat16 if "bf16" in WORDS else torch.float32)
    optimizer = make_optimizer(network)
    schedule = linear_decay(optimizer, EPOCHS) if "length-in-epochs" in WORDS else None
    arguments = transformers.TrainingArguments(
        **{"per_device_train_batch_size": tiny.BATCH, "gradient_accumulation_steps": 2 if "accumulate" in WORDS else 1},
        **{"use_cpu": True, "max_steps": 90, "warmup_steps": 5, "save_steps": 40, "output_dir": "out", "report_to": []},
        **{"disable_tqdm": True, "dataloader_pin_memory": False, "remove_unused_columns": False},
    )
    Trainer(network, arguments, train_dataset=rows(), optimizers=(optimizer, schedule), callbacks=[Saver]).train()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    tiny.finish()
