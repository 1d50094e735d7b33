extends: shared/jean-zay
description: IDRIS Jean Zay, 8 NVIDIA A100 80 GB
untried: true
sources:
  - users' public job scripts (as of 2026-12-25); the account's suffix and the arch module follow the H100 nodes' pattern

node: {gpus: 8, gpu_type: a100, cpus: 64}
account_suffix: "@a100"
sbatch: {constraint: a100}

queues:
  - {qos: qos_gpu_a100-t3, max_time: 20h}
  - {qos: qos_gpu_a100-dev, max_time: 2h, automatic: false}

# No fabric is named: no source says whether these nodes' network takes InfiniBand's settings.
modules: [arch/a100, pytorch-gpu/py3/2.5.0]
