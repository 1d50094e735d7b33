description: BriCS Isambard-AI, 4 GH200 (aarch64). Activate your own PyTorch in `setup`.
untried: true
sources:
  - isambard-sc/skills.isambard.ac.uk, its copies of job-scheduling.md and guides/nccl.md (as of 2026-12-25)

recognise: {hostnames: ["*.isambard.ac.uk"]}

node: {gpus: 4, gpu_type: gh200, cpus: 288}
default_memory: false # each GPU brings its share
poll_interval_s: 60 # asking more often can get an account suspended

# No partition is named: workq is the default, and `sbatch: {reservation: interactive}` must come without one.
queues:
  - {max_nodes: 1320, max_time: 24h}

discouraged_launchers:
  mpiexec: BriCS asks for srun only, never mpirun

fabric: slingshot
srun: {mpi: pmi2, network: disable_rdzv_get}
container: {entry: /host/adapt.sh} # with module brics/apptainer-multi-node, loaded in `setup`
modules: [brics/nccl, brics/aws-ofi-nccl] # they set NCCL_NET, and BriCS's own values for the fabric's variables
