description: Mila, 4 NVIDIA L40S; gpu_type chooses a100l, rtx8000 or h100. Activate your own PyTorch in `setup`.
untried: true
sources:
  - mila-iqia/mila-docs, docs/technical_reference/clusters/mila/partitions.md (2026-07-28) and nodes.md (2026-07-23)
  - mila-iqia/mila-docs, docs/examples/distributed/multi_node/job.sh (as of 2026-12-25)

recognise: {hostnames: ["*.server.mila.quebec"]}

node: {gpus: 4, gpu_type: l40s, cpus: 48, memory: 1024G, default_memory: 128G}
typed_gpus: true

queues: # they cap a job's resources; preemption kills without notice, and requeues
  - {partition: unkillable, max_gpus: 1, max_cpus: 6, max_memory: 32G, max_time: 2d}
  - {partition: main, max_gpus: 2, max_cpus: 8, max_memory: 48G, max_time: 5d}
  - {partition: long, max_time: 7d}
  - {partition: long, max_time: 7d, automatic: false, node: {gpus: 4, gpu_type: a100l, cpus: 64, memory: 1024G, default_memory: 128G}}
  - {partition: long, max_time: 7d, node: {gpus: 8, gpu_type: rtx8000, cpus: 64, memory: 384G, default_memory: 256G}}
  - &short {partition: short-unkillable, max_gpus: 4, max_memory: 1000G, max_time: 3h, automatic: false}
  - {<<: *short, node: {gpus: 8, gpu_type: h100, cpus: 192, memory: 2048G, default_memory: 256G}}

srun: {gres-flags: allow-task-sharing} # without it NCCL fails between tasks that are bound to their GPUs
