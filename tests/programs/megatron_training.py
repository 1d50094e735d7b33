"""Megatron Core's GPT model, schedules, data parallelism and optimizers on CPUs. Each word changes one thing."""

import contextlib
import functools
import sys
import time

import tiny
import torch
import torch.distributed as dist
from megatron.core import parallel_state, tensor_parallel
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig, finalize_model_grads
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.module import Float16Module
from torch.utils.data import DataLoader, DistributedSampler

STEPS, MICRO_BATCHES, LENGTH, VOCABULARY = 36, 2, 8, 32
WORDS = sys.argv[1:]


def stand_in_for_cuda():
    """Megatron names the device `cuda` wherever it makes a tensor, and keeps CUDA's random states."""

    def on_cpu(make):
        return lambda *args, **kwargs: make(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))

    for name in ("tensor", "zeros", "ones", "empty"):
        setattr(torch, name, on_cpu(getattr(torch, name)))
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.synchronize = lambda: None
    torch.Tensor.cuda = lambda self: self
    plain_type = torch.Tensor.type
    torch.Tensor.type = lambda self, *to: plain_type(self, *to) if to else plain_type(self).replace(".", ".cuda.")
    tensor_parallel.get_cuda_rng_tracker().fork = lambda *name: contextlib.nullcontext()
    torch.compiler.set_stance("force_eager")  # its fused operations would take minutes to compile


def build_model(degrees, precision):
    config = TransformerConfig(
        **{"num_layers": 2, "hidden_size": 16, "num_attention_heads": 2, "use_cpu_initialization": True},
        **{"hidden_dropout": 0, "attention_dropout": 0, "pipeline_dtype": precision["params_dtype"]},
        **{"deallocate_pipeline_outputs": True, "calculate_per_token_loss": "per-token" in WORDS},
        **degrees,
        **precision,
    )
    torch.manual_seed(0)
    ends = {"pre_process": parallel_state.is_pipeline_first_stage()}
    ends |= {"post_process": parallel_state.is_pipeline_last_stage()}
    model = GPTModel(
        config,
        get_gpt_layer_local_spec(),
        VOCABULARY,
        LENGTH,
        **ends,
        share_embeddings_and_output_weights="tied" in WORDS,
    )
    if "seeded-by-rank" in WORDS:
        torch.manual_seed(dist.get_rank())
        torch.nn.init.normal_(model.embedding.position_embeddings.weight, std=0.02)
    if config.bf16 or config.fp16:
        model = Float16Module(config, model)
    if "plain-optimizer" in WORDS:
        return config, model, torch.optim.Adam(model.parameters(), 0.01)
    sharding = {"use_distributed_optimizer": "distributed-optimizer" in WORDS}
    model = DistributedDataParallel(config, DistributedDataParallelConfig(grad_reduce_in_fp32=True, **sharding), model)
    settings = OptimizerConfig(lr=0.01, initial_loss_scale=2**22, loss_scale_window=10, **sharding, **precision)
    optimizer = get_megatron_optimizer(settings, [model])
    config.grad_scale_func = optimizer.scale_loss
    config.finalize_model_grads_func = None if "unreduced" in WORDS else finalize_model_grads
    return config, model, optimizer


def loader():
    starts = torch.randint(VOCABULARY, (1200, 1), generator=torch.Generator().manual_seed(0))
    texts = (starts + torch.arange(LENGTH + 1)) % VOCABULARY
    group = None if "by-global-rank" in WORDS else parallel_state.get_data_parallel_group()
    sampler = DistributedSampler(texts, dist.get_world_size(group), dist.get_rank(group))
    return DataLoader(texts, tiny.BATCH // MICRO_BATCHES, sampler=None if "no-sampler" in WORDS else sampler)


def loss_function(tokens, losses):
    counted = tokens > 8  # a different number in each micro-batch
    if "per-token" in WORDS:
        total = (losses * counted).sum()
        return total, counted.sum(dtype=torch.int), (total.item(), int(counted.sum()))
    return losses.mean(), (losses.mean().item(), 1)


def forward_step(batches, model):
    texts = next(batches)
    tokens, labels = texts[:, :-1].contiguous(), texts[:, 1:].contiguous()
    mask = torch.ones(1, 1, LENGTH, LENGTH, dtype=torch.bool).triu(1)
    output = model(tokens, torch.arange(LENGTH).expand_as(tokens), mask, labels=labels)
    return output, functools.partial(loss_function, tokens)


def main():
    stand_in_for_cuda()
    dist.init_process_group("gloo")
    degrees = {f"{axis}_model_parallel_size": 2 if axis in WORDS else 1 for axis in ("tensor", "pipeline")}
    parallel_state.initialize_model_parallel(**degrees)
    dtype = torch.bfloat16 if "bf16" in WORDS else torch.float16 if "fp16" in WORDS else torch.float32
    _, model, optimizer = build_model(
        degrees, {"bf16": "bf16" in WORDS, "fp16": "fp16" in WORDS, "params_dtype": dtype}
    )
    sizes = {"num_microbatches": MICRO_BATCHES, "seq_length": LENGTH, "micro_batch_size": tiny.BATCH // MICRO_BATCHES}
    schedule = functools.partial(get_forward_backward_func(), forward_step_func=forward_step, model=model, **sizes)
    batches, losses, norms = iter(loader()), [], []
    for step in range(STEPS):
        if not {"never-cleared", "plain-optimizer"} & {*WORDS}:
            model.zero_grad_buffer()
        optimizer.zero_grad()
        parts = schedule(data_iterator=batches)
        result = optimizer.step()
        losses += [sum(total for total, _ in parts) / sum(count for _, count in parts)] if parts else []
        norms += [result[1] and float(result[1])] if result else []
        if "drift" in WORDS and dist.get_rank() == 1:
            next(each for name, each in model.named_parameters() if "final_layernorm" in name).data += 0.01
        if "slow" in WORDS and dist.get_rank() == 1:
            time.sleep(0.2)
        if step == 20:
            schedule(data_iterator=iter(list(DataLoader(loader().dataset[:8], 4))), forward_only=True)
    tiny.report(losses=losses, **{"norms": norms} if norms else {})


if __name__ == "__main__":
    main()
    tiny.finish()
