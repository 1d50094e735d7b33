description: OLCF Frontier, 4 AMD MI250X seen as 8 GPUs. Install PyTorch for ROCm 7.1 yourself, and activate it in `setup`.
untried: true
sources:
  - olcf/olcf-user-docs, systems/frontier_user_guide.rst and software/analytics/pytorch_frontier.rst (2026-07-07)

recognise:
  env: {LMOD_SYSTEM_NAME: frontier}
  hostnames: ["*.frontier.olcf.ornl.gov"]

node:
  gpus: 8
  gpu_type: mi250x
  gpu_vendor: amd
  cpus: 56 # of 64 cores; the system reserves 8
  memory: 512G
  # Puts the GPU nearest to each rank's cores at its LOCAL_RANK. A program that always uses device 0
  # can have OLCF's own form instead, with `gpu_bind: closest`.
  gpu_order: [4, 5, 2, 3, 6, 7, 0, 1]

gpu_request: srun # jobs get whole nodes, and ask for no GPUs or memory in the header
default_memory: false
requires: [account]

queues:
  - {partition: batch, max_nodes: 91, max_time: 2h}
  - {partition: batch, min_nodes: 92, max_nodes: 183, max_time: 6h}
  - {partition: batch, min_nodes: 184, max_nodes: 9472, max_time: 12h}
  - {partition: extended, max_nodes: 64, max_time: 24h}

discouraged_launchers:
  torchrun: it ignores the NUMA layout, and OLCF has seen runs over ten times slower
  mpiexec: Cray MPICH is started with srun here

fabric: slingshot
interface: hsn0,hsn1,hsn2,hsn3 # only hsn0 if start-up hangs
sbatch: {network: disable_rdzv_get} # goes with FI_CXI_RDZV_PROTO=alt_read
modules: [PrgEnv-gnu/8.7.0, cpe/26.03, miniforge3/23.11.0-0, rocm/7.1.1, rccl-net-plugin, craype-accel-amd-gfx90a]
setup:
  - MASTER_ADDR=$(hostname -i | cut -d " " -f 1)
env:
  LD_LIBRARY_PATH: $CRAY_LD_LIBRARY_PATH:$LD_LIBRARY_PATH
  MIOPEN_USER_DB_PATH: /tmp/miopen-$USER-$SLURM_JOB_ID
  MIOPEN_CUSTOM_CACHE_DIR: $MIOPEN_USER_DB_PATH
  FI_MR_CACHE_MONITOR: kdreg2
  FI_CXI_DEFAULT_TX_SIZE: 2048
  FI_CXI_RX_MATCH_MODE: hybrid
  FI_CXI_RDZV_PROTO: alt_read
  FI_CXI_RDZV_EAGER_SIZE: 0
  FI_CXI_RDZV_THRESHOLD: 0
  FI_CXI_RDZV_GET_MIN: 0
