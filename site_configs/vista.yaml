extends: shared/tacc
description: TACC Vista, 1 Grace Hopper (aarch64). Activate your own PyTorch in `setup`.
untried: true
sources:
  - TACC/TACC-Docs, docs/hpc/vista.md (2026-08-12)

recognise: {hostnames: ["*.vista.tacc.utexas.edu"]}

node: {gpus: 1, gpu_type: gh200, cpus: 72, memory: 116G}
queues:
  - {partition: gh, max_nodes: 64, max_time: 48h}
  - {partition: gh-dev, max_nodes: 8, max_time: 2h, automatic: false}

modules: [gcc, cuda, python3]
