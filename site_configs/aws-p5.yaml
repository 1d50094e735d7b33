description: AWS ParallelCluster or SageMaker HyperPod, p5 instances with 8 NVIDIA H100. Partitions are the owner's choice.
untried: true
sources:
  - aws-samples/awsome-distributed-training, the EFA cheat sheet and nccl-tests-container.sbatch (2026-02-21)

# It recognises no machine: such a cluster may have any instance type.
node: {gpus: 8, gpu_type: h100, cpus: 96, memory: 2T}
gpu_request: none # GPUs may not be configured as a resource; on ParallelCluster, gpus-per-node works too
default_memory: false
sbatch: {exclusive: true, wait-all-nodes: 1}
srun: {mpi: pmix, cpu-bind: none}

fabric: efa
container: {runtime: pyxis}
