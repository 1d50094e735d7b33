description: NERSC Perlmutter, GPU nodes with 4 NVIDIA A100
untried: true
sources:
  - NERSC/sc25-dl-tutorial, submit_pm.sh and export_DDP_vars.sh (2025-11-16)
  - https://docs.nersc.gov/jobs/policy/ (as of 2026-12-25)
  - E3SM-Project/mache, mache/machines/pm-gpu.cfg (2026-03-31), for the core count and the QOS limits

recognise:
  env: {NERSC_HOST: perlmutter}

node:
  gpus: 4
  gpu_type: a100
  cpus: 128 # Slurm counts hardware threads here
  threads_per_core: 2
  memory: 256G
  gpu_order: [3, 2, 1, 0] # the GPUs are numbered against the order of the cores

gpu_request: gpus-per-node
default_memory: false # jobs get whole nodes

queues: # jobs name a QOS and no partition; without one they would get debug, whatever their size
  - {qos: debug, max_nodes: 8, max_time: 30m}
  - {qos: regular, max_time: 48h}
  - {qos: shared, max_nodes: 1, max_time: 48h, automatic: false} # bills only the part of a node that a job takes
  - {qos: premium, max_time: 48h, automatic: false}

fabric: slingshot
container: {runtime: shifter, options: "--module=gpu,nccl-plugin"}
sbatch: {constraint: gpu}
modules: [pytorch] # brings NCCL, its plugin, and NERSC's own values for the fabric's variables
env:
  FI_MR_CACHE_MONITOR: userfaultfd
  HDF5_USE_FILE_LOCKING: "FALSE"
