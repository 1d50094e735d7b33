# What Daint and Clariden have in common.
sources:
  - eth-cscs/cscs-docs, docs/running/slurm.md (2026-06-24) and docs/software/ml/pytorch.md (2026-02-23)
  - eth-cscs/cscs-docs, docs/software/communication/nccl_env_vars (2025-11-03)
  - eth-cscs/cscs-docs, docs/software/container-engine/edf.md and docs/software/communication/nccl.md

node: {gpus: 4, gpu_type: gh200, cpus: 288, memory: 450G}
gpu_request: none # nodes are not shared
default_memory: false
requires: [account]

sbatch: {uenv: "pytorch/v2.8.0:/user-environment", view: default}
sbatch_with_container: {uenv: false, view: false, uenv-passthrough: ignore}
container:
  runtime: pyxis
  annotations: # the hook that brings NCCL's plugin for Slingshot
    com.hooks.aws_ofi_nccl.enabled: "true"
    com.hooks.aws_ofi_nccl.variant: cuda-dl
discouraged_launchers:
  mpiexec: MPI is started with srun here

fabric: slingshot
env: # never NCCL_NET_PLUGIN=ofi with a uenv
  NCCL_NET: AWS Libfabric
  NCCL_PROTO: ^LL128
  FI_CXI_DEFAULT_TX_SIZE: 16384
  FI_CXI_RX_MATCH_MODE: software
  FI_CXI_RDZV_GET_MIN: 0
  FI_CXI_RDZV_THRESHOLD: 0
  FI_CXI_RDZV_EAGER_SIZE: 0
  MPICH_GPU_SUPPORT_ENABLED: 0 # GPU-aware MPI can deadlock with NCCL
  TORCH_NCCL_ASYNC_ERROR_HANDLING: 1
  CUDA_CACHE_DISABLE: 1
  TRITON_HOME: /dev/shm/
