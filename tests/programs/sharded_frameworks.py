"""Accelerate, Lightning, the Trainer and TRL on `ddp`, `fsdp`, `zero2` or `zero3`. Other words change one thing."""

import functools
import os
import sys

import tiny
import torch
from resuming import checkpoint, stop
from torch.utils.data import DataLoader

STEPS, MICRO_BATCHES, LENGTH, VOCABULARY = 40, 2, 8, 32
FRAMEWORK, STRATEGY, *WORDS = sys.argv[1:]


def deepspeed_configuration():
    if not STRATEGY.startswith("zero"):
        return None
    import deepspeed_training

    deepspeed_training.run_on_gloo()
    return deepspeed_training.configuration(int(STRATEGY[-1]), WORDS)


def join_as_on_gpus():
    """Accelerate makes a process group on CPUs only where it is told to, and then ignores FSDP."""
    import accelerate

    state = accelerate.PartialState(cpu="alone" not in WORDS)
    if STRATEGY == "fsdp":
        state.distributed_type = accelerate.DistributedType.MULTI_GPU


def accelerate():
    import accelerate

    config = deepspeed_configuration()
    join_as_on_gpus()
    options = {"deepspeed_plugin": accelerate.DeepSpeedPlugin(config)} if config else {}
    if STRATEGY == "fsdp":
        options["fsdp_plugin"] = accelerate.FullyShardedDataParallelPlugin(fsdp_version=2)
    accelerator = accelerate.Accelerator(gradient_accumulation_steps=MICRO_BATCHES, **options)
    model, losses = tiny.network(), []
    loader = DataLoader(tiny.data(STEPS * tiny.BATCH * 2), tiny.BATCH // MICRO_BATCHES)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.Adam(model.parameters(), 0.02), loader)
    for inputs, target in loader:
        with accelerator.accumulate(model):
            loss = torch.nn.functional.mse_loss(model(inputs), target)
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
    return _by_step(losses)


def _by_step(losses):
    return torch.tensor(losses).view(-1, MICRO_BATCHES).mean(1).tolist()


def lightning():
    import lightning
    from lightning.pytorch import strategies

    losses, config = [], deepspeed_configuration()

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = tiny.network()

        def configure_model(self):
            if STRATEGY == "fsdp":
                torch.distributed.fsdp.fully_shard(self.network, mesh=self.device_mesh["data_parallel"])

        def training_step(self, batch):
            loss = torch.nn.functional.mse_loss(self.network(batch[0]), batch[1])
            losses.append(loss.item())
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.02)

    class DeepSpeedOnCPUs(strategies.DeepSpeedStrategy):
        root_device = torch.device("cpu", 0)

        def setup_environment(self):
            self.set_world_ranks()  # its own refuses any accelerator but CUDA's
            self._init_deepspeed_distributed()

    strategy = strategies.ModelParallelStrategy(2, 1) if STRATEGY == "fsdp" else "ddp"
    if config:
        del config["gradient_accumulation_steps"]
        strategy = DeepSpeedOnCPUs(config=config, process_group_backend="gloo")
    trainer = lightning.Trainer(
        **{
            "accelerator": "cpu",
            "devices": 2,
            "strategy": strategy,
            "use_distributed_sampler": "no-sampler" not in WORDS,
        },
        **{"max_steps": STEPS, "accumulate_grad_batches": MICRO_BATCHES},
        **{"logger": False, "enable_checkpointing": False, "enable_progress_bar": False},
    )
    trainer.fit(Module(), DataLoader(tiny.data(), tiny.BATCH // MICRO_BATCHES))
    return _by_step(losses)


def _language_model():
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=VOCABULARY, **sizes))
    return model, (torch.randint(VOCABULARY, (960, 1)) + torch.arange(LENGTH)) % VOCABULARY


def _arguments():
    config = deepspeed_configuration()
    return {
        **{"output_dir": checkpoint("out"), "report_to": [], "disable_tqdm": True, "dataloader_pin_memory": False},
        **{"per_device_train_batch_size": tiny.BATCH // MICRO_BATCHES, "gradient_accumulation_steps": MICRO_BATCHES},
        **{"max_steps": STEPS, "learning_rate": 0.02, "warmup_steps": 5, "logging_steps": 1, "bf16": "bf16" in WORDS},
        **{"save_steps": STEPS // 2, "save_only_model": "only-model" in WORDS},
        **{"deepspeed": config, "use_cpu": "alone" not in WORDS},
    }


def _train(trainer):
    import transformers

    class Stopper(transformers.TrainerCallback):
        def on_save(self, *args, **kwargs):
            stop()

    is_resumed = checkpoint(f"out/checkpoint-{STEPS // 2}").exists()
    if "resume" in WORDS and not is_resumed:
        trainer.add_callback(Stopper())
    trainer.train(is_resumed or None)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def trainer():
    import transformers

    arguments = transformers.TrainingArguments(**_arguments())
    model, texts = _language_model()
    rows = [{"input_ids": ids, "labels": ids} for ids in texts]
    return _train(transformers.Trainer(model, arguments, train_dataset=rows))


def trl():
    import datasets
    import peft
    import tokenizers
    import transformers
    import trl

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(each): each for each in range(VOCABULARY)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="0", pad_token="0")
    common = _arguments()
    model, texts = _language_model()
    prompts, endings = ([" ".join(map(str, ids)) + " " for ids in half.tolist()] for half in texts.chunk(2, 1))
    if "dpo" in WORDS:
        make, arguments = trl.DPOTrainer, trl.DPOConfig(**common)
        columns = {"prompt": prompts, "chosen": endings, "rejected": prompts}
    elif "grpo" in WORDS:  # the ranks complete the same prompt, each in its own ways
        make = functools.partial(trl.GRPOTrainer, reward_funcs=_reward)
        arguments = trl.GRPOConfig(**common, num_generations=2 * tiny.BATCH, max_completion_length=3)
        columns = {"prompt": prompts}
    else:
        make, arguments, columns = trl.SFTTrainer, trl.SFTConfig(**common), {"input_ids": texts.tolist()}
    lora = peft.LoraConfig(r=4, lora_dropout=0.05, target_modules="all-linear", task_type="CAUSAL_LM")
    dataset = datasets.Dataset.from_dict(columns)
    return _train(make(model, args=arguments, train_dataset=dataset, processing_class=tokenizer, peft_config=lora))


def _reward(completion_ids, **others):
    return [float(sum(ids)) for ids in completion_ids]


if __name__ == "__main__":
    os.environ.update(HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
    losses = globals()[FRAMEWORK]()
    tiny.report(**{"job_losses" if FRAMEWORK in ("trainer", "trl") else "losses": losses})
    tiny.finish()
