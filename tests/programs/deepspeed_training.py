"""DeepSpeed's engine in a loop of the program's own. The first word is the ZeRO stage; each other changes one thing."""

import itertools
import sys
import time

import deepspeed
import tiny
import torch
import torch.distributed as dist
from deepspeed.moe.layer import MoE
from deepspeed.moe.utils import configure_moe_param_groups
from resuming import checkpoint, stop
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

STEPS, MICRO_BATCHES, SAVED_AT = 40, 2, 20


def run_on_gloo():
    """Spare the minute in which DeepSpeed compiles its shared-memory collectives, and allow float16 on any CPU."""
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.get_accelerator().is_fp16_supported = lambda: True


def configuration(stage, words):
    sharding = {"stage": stage, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000, "sub_group_size": 100}
    sharding["stage3_param_persistence_threshold"] = 0  # else it keeps such small tensors whole
    scaling = {"initial_scale_power": 18, "loss_scale_window": 10, "hysteresis": 1}
    if "overflow" in words:  # it gives up once its scale has fallen to 1
        scaling |= {"initial_scale_power": 8, "hysteresis": STEPS}
    return {
        "train_micro_batch_size_per_gpu": tiny.BATCH // MICRO_BATCHES,
        "gradient_accumulation_steps": MICRO_BATCHES,
        "gradient_clipping": 1.0,
        "zero_optimization": sharding,
        "bf16": {"enabled": "bf16" in words},
        "fp16": {"enabled": "fp16" in words, **scaling},
        **({"data_types": {"grad_accum_dtype": "fp32"}} if "fp32-gradients" in words else {}),
    }


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.mixture = MoE(16, nn.Linear(16, 16), num_experts=2, ep_size=2, min_capacity=2, use_rts=False)

    def forward(self, inputs):
        return inputs + self.mixture(inputs)[0]


def adam(model):
    groups = [[each for each in model.parameters() if each.dim() == dim] for dim in (2, 1)]
    return torch.optim.AdamW([{"params": groups[0]}, {"params": groups[1], "weight_decay": 0}], 0.02)


def loader(words, **place):
    dataset = tiny.data()
    sampler = None if "no-sampler" in words else DistributedSampler(dataset, **place)
    return DataLoader(dataset, tiny.BATCH // MICRO_BATCHES, sampler=sampler)


def train(stage, words):
    model = tiny.network().insert(2, nn.Dropout(0.01))
    config = configuration(stage, words)
    if "experts" in words:
        deepspeed.init_distributed()
        model.insert(2, Experts())
    config["scheduler"] = {"type": "WarmupLR", "params": {"warmup_max_lr": 0.02, "warmup_num_steps": 8}}
    optimizer = adam(model[:-1] if "no-head" in words else model)
    if "experts" in words:
        optimizer = torch.optim.AdamW(configure_moe_param_groups(list(model.parameters())))
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    if "resume" in words and checkpoint("state").exists():
        engine.load_checkpoint(checkpoint("state"), load_optimizer_states="only-model" not in words)
    batches = itertools.islice(loader(words), engine.global_steps * MICRO_BATCHES, None)
    if "no-loader" in words:
        batches = zip(*(each[dist.get_rank() :: 2].split(4) for each in tiny.data().tensors), strict=True)
    dtype = next(model.parameters()).dtype
    losses, rates, norms = [], [], []
    for step in range(engine.global_steps + 1, STEPS + 1):
        rates.append(engine.get_lr()[0])
        losses.append(0)
        for inputs, target in itertools.islice(batches, MICRO_BATCHES):
            loss = nn.functional.mse_loss(engine(inputs.to(dtype)).float(), target)
            if "torch-style" in words:
                engine.scale(loss).backward()
            else:
                engine.backward(loss * (1e30 if "overflow" in words and step > 4 else 1))
            engine.step()
            losses[-1] += loss.item() / MICRO_BATCHES
        norms.append(float(engine.get_global_grad_norm()) if engine.was_step_applied() else None)
        if "slow" in words and dist.get_rank() == 1:
            time.sleep(0.1)
        if step == SAVED_AT:
            halfway(engine, words)
    tiny.report(losses=losses, rates=rates, norms=norms)


def halfway(engine, words):
    if "plain-save" in words and dist.get_rank() == 0:
        torch.save(engine.module.state_dict(), checkpoint())
    engine.eval()
    with torch.no_grad():
        for inputs, _ in DataLoader(tiny.data(20), 5):
            engine(inputs.to(next(engine.parameters()).dtype))
    engine.train("left-in-eval" not in words)
    if "resume" in words or "save" in words:
        engine.save_checkpoint(checkpoint("state"))
    if "resume" in words:
        stop()


def automatic_tensor_parallelism(stage, words):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=32, **sizes))
    config = {**configuration(stage, words), "tensor_parallel": {"autotp_size": 2}}
    engine, losses = deepspeed.initialize(model=model, optimizer=lambda _: adam(model), config=config)[0], []
    for texts in DataLoader((torch.randint(32, (STEPS * tiny.BATCH, 1)) + torch.arange(8)) % 32, 4):
        loss = engine(input_ids=texts, labels=texts).loss
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    tiny.report(losses=torch.tensor(losses).view(-1, MICRO_BATCHES).mean(1).tolist())


def pipeline(stage, words):
    deepspeed.init_distributed()
    model = deepspeed.PipelineModule(list(tiny.network()), 2, loss_fn=nn.MSELoss(), partition_method="uniform")
    engine = deepspeed.initialize(model=model, optimizer=adam(model), config=configuration(stage, words))[0]
    batches = iter(loader(words, num_replicas=engine.dp_world_size, rank=engine.grid.get_data_parallel_rank()))
    tiny.report(job_losses=[engine.train_batch(batches).item() for _ in range(STEPS)])


if __name__ == "__main__":
    run_on_gloo()
    main = pipeline if "pipeline" in sys.argv else automatic_tensor_parallelism if "tensor" in sys.argv else train
    main(int(sys.argv[1]), sys.argv[2:])
    tiny.finish()
