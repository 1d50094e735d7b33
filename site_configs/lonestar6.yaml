extends: shared/tacc
description: TACC Lonestar6, 3 NVIDIA A100 or 2 H100. Activate your own PyTorch in `setup`.
untried: true
sources:
  - TACC/TACC-Docs, docs/hpc/lonestar6.md (2026-08-12)

recognise: {hostnames: ["*.ls6.tacc.utexas.edu"]}

node: {gpus: 3, gpu_type: a100, cpus: 128, memory: 256G}
queues:
  - {partition: gpu-a100, max_nodes: 8, max_time: 48h}
  - {partition: gpu-a100-dev, max_nodes: 2, max_time: 2h, automatic: false}
  - {partition: gpu-h100, max_nodes: 1, max_time: 48h, automatic: false, node: {gpus: 2, gpu_type: h100, cpus: 96, memory: 384G}}

modules: [python3/3.9.7]
