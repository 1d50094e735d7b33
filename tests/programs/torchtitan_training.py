"""torchtitan's trainer and Llama, on CPUs. The first word is its directory; others name axes, or change one thing."""

import dataclasses
import importlib.metadata
import inspect
import itertools
import re
import sys
from unittest import mock

import tiny
import torch
from resuming import checkpoint, stop
from torch.distributed import fsdp, pipelining

STEPS, LENGTH, VOCABULARY, MICRO_BATCH = 36, 8, 256, tiny.BATCH // 2
DIRECTORY, *WORDS = sys.argv[1:]
REPLICAS = 1 if "tensor" in WORDS or "pipeline" in WORDS else 2
TRAINING = {"steps": STEPS, "mixed_precision_param": "float32", "disable_cuda_graphs": True}


def stand_in_for_cuda():
    from torchtitan.tools import utils

    utils.device_type, utils.device_module = "cpu", mock.MagicMock()
    utils.device_module.get_device_name.return_value = "CPU"
    utils.device_module.get_device_properties.return_value.total_memory = 1
    utils.device_module.memory_stats.return_value = {}
    utils.device_module.current_device.return_value = 0
    utils.get_local_device = lambda: torch.device("cpu")
    fsdp.FSDPModule.set_gradient_divide_factor = lambda model, factor: None  # gloo lacks that reduction
    torch.compiler.set_stance("force_eager")


def attention(self, q_BLNH, k_BLNH, v_BLNH, **options):
    """Its own kernels need a GPU. Tensor parallelism knows the arguments by these names."""
    by_head = (each.reshape(-1, LENGTH, *each.shape[-2:]).transpose(1, 2) for each in (q_BLNH, k_BLNH, v_BLNH))
    result = torch.nn.functional.scaled_dot_product_attention(*by_head, is_causal=True)
    return result.transpose(1, 2).reshape(q_BLNH.shape)


class Texts(torch.utils.data.IterableDataset):
    def __init__(self, rank):
        self.rank, self.drawn = 0 if "no-sampler" in WORDS else rank, 0

    def __iter__(self):
        while True:
            self.drawn += 1
            start = torch.randint(64, (), generator=torch.Generator().manual_seed(8 * self.drawn + self.rank))
            text = start + torch.arange(LENGTH + 1)
            yield {"input": text[:-1], "positions": torch.arange(LENGTH)}, text[1:]

    def state_dict(self):
        return {"drawn": self.drawn}

    def load_state_dict(self, state):
        self.drawn = state["drawn"]


def smaller(make_model):
    """Make its smallest Llama smaller still. It takes no sizes as arguments."""
    source, names = inspect.getsource(make_model), dict(make_model.__globals__)
    exec(re.sub(r"\b(2048|256|16|6)\b", lambda size: str(max(int(size[0]) // 8, 2)), source), names)
    return names[make_model.__name__]


def version_3():
    from torchtitan.components.dataloader import ParallelAwareDataloader
    from torchtitan.models.common.attention import VarlenAttention
    from torchtitan.models.llama3 import llama3_configs
    from torchtitan.models.llama3.config_registry import llama3_debugmodel_varlen_attn

    def loader(dp_rank, dp_world_size, local_batch_size, **others):
        return ParallelAwareDataloader(Texts(dp_rank), dp_rank, dp_world_size, batch_size=local_batch_size)

    VarlenAttention.forward = attention
    llama3_configs["debugmodel"] = smaller(llama3_configs["debugmodel"])
    config = llama3_debugmodel_varlen_attn()
    config.loss.num_chunks, config.optimizer.param_groups[0].optimizer_kwargs["lr"] = 2, 0.01
    config.dataloader, config.activation_checkpoint = mock.Mock(build=loader), None
    sizes = {"local_batch_size": MICRO_BATCH, "global_batch_size": tiny.BATCH * REPLICAS, "seq_len": LENGTH}
    config.training = dataclasses.replace(config.training, **sizes, **TRAINING)
    config.checkpoint.enable, config.checkpoint.interval = "resume" in WORDS, 20
    config.parallelism.pipeline_parallel_schedule, config.parallelism.spmd_backend = "1F1B", "partial_dtensor"
    config.parallelism.pipeline_parallel_microbatch_size = MICRO_BATCH // 2
    for axis in {"tensor", "pipeline"} & {*WORDS}:
        setattr(config.parallelism, f"{axis}_parallel_degree", 2)
    return config


def version_4():
    """It is made for torch 2.15, so its experts and its own way to shard are left out."""
    vars(pipelining).update(analyze_pipeline_activation_liveness=None, PipelineStageInfo=None)
    sys.modules["torchtitan.components.data.text_datasets"] = mock.MagicMock()  # it imports clients of chat services
    from torchtitan.components import loss, optim
    from torchtitan.components.data.types import TokenizedTrainingMicrobatch
    from torchtitan.config import TrainingConfig
    from torchtitan.config.parallelism import ParallelismConfig
    from torchtitan.models.common.attention import VarlenInnerAttention
    from torchtitan.models.llama3 import Llama3Model, flavors
    from torchtitan.trainer import Trainer

    def loader(dp_rank, num_tokens_per_microbatch, **others):
        texts, count = iter(Texts(dp_rank)), torch.tensor(num_tokens_per_microbatch)
        while True:
            inputs, labels = torch.utils.data.default_collate(list(itertools.islice(texts, MICRO_BATCH)))
            flat = {name: each.flatten() for name, each in {**inputs, "labels": labels}.items()}
            counts = {"loss_token_counts": count, "routing_token_counts": count[None]}
            yield TokenizedTrainingMicrobatch(**flat, **counts, padding_mask=flat["labels"] < 0)

    def parallelize(model, parallelism_context, **others):
        return fsdp.fully_shard(model, mesh=parallelism_context.get_mesh("dp_shard"))

    VarlenInnerAttention.forward, Llama3Model.parallelize = attention, parallelize
    model = smaller(flavors._debugmodel)("varlen", seq_len=LENGTH, parallelism=ParallelismConfig())
    optimizers = [optim.AdamW.Config(pattern=pattern, lr=0.01) for pattern in (".*norm.*", ".*")]
    sizes = {"num_tokens_per_microbatch_per_dp_rank": MICRO_BATCH * LENGTH, "max_context_length": LENGTH}
    config = Trainer.Config(
        **{"model": model, "activation_remat": None},
        dataloader=mock.Mock(build=loader, max_num_documents=MICRO_BATCH, num_mtp_layers=0),
        loss=loss.CrossEntropyLoss.Config(global_vocab_size=VOCABULARY),
        optim=optim.Optim.Config(optimizer=optim.OptimizersContainer.Config(optimizers=optimizers)),
        training=TrainingConfig(**sizes, **TRAINING, num_tokens_per_train_step=tiny.BATCH * LENGTH * REPLICAS),
    )
    config.optim.lr_scheduler.warmup_steps = 4
    return config


def main():
    sys.path.append(DIRECTORY)
    stand_in_for_cuda()
    config = version_3() if importlib.metadata.version("torchtitan") < "0.4" else version_4()
    config.tokenizer, config.dump_folder, config.metrics.log_freq = mock.Mock(), str(checkpoint("out")), 1
    trainer, losses, norms = config.build(), [], []

    def log(step, loss, max_loss, norm, **others):
        losses.append(loss)
        norms.append(norm)
        if step == 22 and "resume" in WORDS and len(losses) == step:
            stop()

    trainer.metrics_processor.log = log
    trainer.train()
    tiny.report(job_losses=losses if losses[0] > 0 else [], norms=norms)  # a stage without a loss has -1


if __name__ == "__main__":
    main()
    tiny.finish()
