extends: shared/jean-zay
description: IDRIS Jean Zay, 4 NVIDIA V100; 8 in partition gpu_p2
untried: true
sources:
  - http://www.idris.fr/en/docs/jean-zay/slurm/slurm_partitions_gpu (as of 2026-12-25)

node: {gpus: 4, gpu_type: v100, cpus: 40}
account_suffix: "@v100"

queues: # `sbatch: {constraint: v100-32g}` asks for the larger cards
  - {qos: qos_gpu-t3, max_time: 20h}
  - {qos: qos_gpu-t4, max_time: 100h}
  - {qos: qos_gpu-dev, max_time: 2h, automatic: false}
  - &eight {partition: gpu_p2, qos: qos_gpu-t3, max_time: 20h, automatic: false, node: {gpus: 8, gpu_type: v100, cpus: 24}}
  - {<<: *eight, qos: qos_gpu-t4, max_time: 100h}
  - {<<: *eight, qos: qos_gpu-dev, max_time: 2h}
  - {<<: *eight, partition: gpu_p2s}
  - {<<: *eight, partition: gpu_p2l}

# No fabric is named: no source says whether these nodes' network takes InfiniBand's settings.
modules: [pytorch-gpu/py3/2.5.0]
