name: packed
description: ''
sources: []
untried: false
scheduler: slurm
recognise:
  env: {}
  hostnames: []
  paths: []
discover: true
node:
  threads_per_core: 1
  gpus: 0
  gpu_vendor: nvidia
  gpu_order: []
  cpu_masks: []
queues:
- partition: debug
  min_nodes: 1
  max_nodes: 4
  max_time: 01:00:00
  whole_nodes: false
  node:
    cpus: 8
    threads_per_core: 1
    memory: 16000M
    gpus: 4
    gpu_type: a100
    gpu_vendor: nvidia
    gpu_order: []
    cpu_masks: []
  automatic: true
- partition: short
  min_nodes: 1
  max_nodes: 1
  max_time: 00:05:00
  whole_nodes: false
  node:
    cpus: 8
    threads_per_core: 1
    memory: 16000M
    gpus: 4
    gpu_type: a100
    gpu_vendor: nvidia
    gpu_order: []
    cpu_masks: []
  automatic: false
- partition: urgent
  min_nodes: 1
  max_nodes: 4
  max_time: 00:10:00
  whole_nodes: false
  node:
    cpus: 8
    threads_per_core: 1
    memory: 16000M
    gpus: 4
    gpu_type: a100
    gpu_vendor: nvidia
    gpu_order: []
    cpu_masks: []
  automatic: false
cpus_per_rank: 1
default_memory: true
gpu_request: gpus-per-node
typed_gpus: false
gpu_bind: none
launcher: srun
discouraged_launchers: {}
mpiexec:
- mpiexec
requires: []
forbids: []
account_suffix: ''
account_shape: '*'
sbatch: {}
srun:
  nodes: '1'
  ntasks-per-node: '4'
  cpus-per-task: '1'
  overcommit: 'true'
before_modules: []
modules: []
setup: []
env: {}
share: none
poll_interval_s: 30
