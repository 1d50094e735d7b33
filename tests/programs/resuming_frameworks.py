"""Accelerate, the Trainer and Lightning in a job that stops once and resumes. Each word changes one thing."""

import sys

import tiny
import torch
from resuming import checkpoint, stop
from torch.utils.data import DataLoader, DistributedSampler


def accelerate(*words):
    import accelerate

    configuration = accelerate.DataLoaderConfiguration(use_seedable_sampler=True, dispatch_batches="dispatch" in words)
    accelerator, model = accelerate.Accelerator(cpu=True, dataloader_config=configuration), tiny.network()
    dataset = tiny.data(640 if "sharded-twice" in words else 320)
    order = {"sampler": DistributedSampler(dataset)} if "sharded-twice" in words else {"shuffle": True}
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(dataset, tiny.BATCH, **order))
    step = 30 if checkpoint("state").exists() else 0
    if step:
        accelerator.load_state(checkpoint("state"))
    for epoch in range(step // 20, 4):
        loader.set_epoch(0 if step == 30 and "first-epoch" in words else epoch)
        # Where one rank reads for both, skip_first_batches counts that rank's batches: two for each step.
        skip = step % 20 * (2 if "double-skip" in words else 1) // (2 if "short-skip" in words else 1)
        for batch in accelerator.skip_first_batches(loader, skip) if skip else loader:
            tiny.loop(model, optimizer, [batch])
            step += 1
            if step == 30:
                accelerator.save_state(checkpoint("state"))
                stop()


def trainer(*words):
    import transformers

    class Stopper(transformers.TrainerCallback):
        def on_save(self, *args, **kwargs):
            stop()

    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2)
    rows = [{"input_ids": ids, "labels": ids} for ids in (torch.randint(32, (320, 1)) + torch.arange(8)) % 32]
    arguments = transformers.TrainingArguments(
        **{"output_dir": checkpoint("out"), "use_cpu": True, "report_to": [], "disable_tqdm": True},
        **{"per_device_train_batch_size": tiny.BATCH // 2, "gradient_accumulation_steps": 2, "max_steps": 55},
        **{"learning_rate": 0.01, "warmup_steps": 5, "save_steps": 30, "dataloader_pin_memory": False},
        **{"ignore_data_skip": "no-skip" in words, "save_only_model": "only-model" in words},
    )
    is_resumed = checkpoint("out/checkpoint-30").exists()
    model = transformers.GPT2LMHeadModel(config)
    transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[] if is_resumed else [Stopper()]).train(
        is_resumed or None
    )


def lightning(*words):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = tiny.network()

        def training_step(self, batch):
            return torch.nn.functional.mse_loss(self.network(batch[0]), batch[1])

        def validation_step(self, batch):
            self.network(batch[0])

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), 0.02)
            return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)]

    is_resumed = checkpoint().exists()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    length = {"max_epochs": 4} if is_resumed else {"max_epochs": 2}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", **length, **quiet)
    loaders = DataLoader(tiny.data(320), tiny.BATCH, shuffle=True), DataLoader(tiny.data(60), 5)
    module = Module.load_from_checkpoint(checkpoint()) if is_resumed and "only-model" in words else Module()
    trainer.fit(module, *loaders, ckpt_path=checkpoint() if is_resumed and "only-model" not in words else None)
    if not is_resumed:
        trainer.save_checkpoint(checkpoint())
        stop()


def main(framework, *words):
    globals()[framework](*words)
    tiny.finish()


if __name__ == "__main__":
    main(*sys.argv[1:])
