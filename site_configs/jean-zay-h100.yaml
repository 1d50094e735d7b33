extends: shared/jean-zay
description: IDRIS Jean Zay, 4 NVIDIA H100
untried: true
sources:
  - users' public job scripts (as of 2026-12-25), for the t4 QOS

node: {gpus: 4, gpu_type: h100, cpus: 96}
account_suffix: "@h100"
sbatch: {constraint: h100}

queues:
  - {qos: qos_gpu_h100-t3, max_time: 20h}
  - {qos: qos_gpu_h100-t4, max_time: 100h}
  - {qos: qos_gpu_h100-dev, max_time: 2h, automatic: false}

fabric: infiniband # not from these sources
modules: [arch/h100, pytorch-gpu/py3/2.5.0]
