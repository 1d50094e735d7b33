#!/bin/bash
#SBATCH --job-name=resnet
#SBATCH --qos=debug
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --gpus-per-node=4
#SBATCH --time=00:30:00
#SBATCH --signal=B:USR1@120
#SBATCH --output=slurm-%j.out
#SBATCH --open-mode=append
#SBATCH --constraint=gpu
#SBATCH --account=abc123
#SBATCH --no-requeue
#
# resnet on perlmutter: 2 x 4 ranks under srun. Written by hpckit VERSION.
set -e
trap : USR1 # the warning of the time limit

# A job that outlived its run directory must not write into a new run of the same name.
hpckit_run_id=''
[[ ${1:-} != run-id=* ]] || { hpckit_run_id=${1#*=} && shift; }
if [[ -n $hpckit_run_id ]] && ! grep -qsF "$hpckit_run_id" /project/runs/resnet/run.json; then
  echo "hpckit: the run that this job was submitted for has been removed" && exit 1
fi

unset HPCKIT_SHARE
export HPCKIT_RUN_DIR=/project/runs/resnet
[[ -e $HPCKIT_RUN_DIR/run.json ]] || # submitted by hand, straight from `hpckit render`
  bash /hpckit/templates/new_run.sh "$0" '{"format": 1, "name": "resnet", "site": "perlmutter", "scheduler": "slurm", "launcher": "srun", "run_dir": "/project/runs/resnet", "workdir": "/project", "job_dir": "/home/me", "nodes": 2, "ranks_per_node": 4, "gpus_per_rank": 1, "gpu_bind": false, "cpus_per_rank": 32, "threads_per_rank": 16, "time_s": 1800, "data_parallel": null, "grad_accum": 1, "batch_per_rank": 48, "probe": true, "poll_interval_s": 30.0, "fabric": "slingshot", "may_requeue": false, "expect": {}}' '{"env": {"HF_HOME": "\"$SCRATCH/hf\""}, "command": "python train.py --batch-size 48 --note \"${HPCKIT_VALUE_note}\"", "shell_values": {"HPCKIT_VALUE_note": "first try"}, "params": {"note": "first try"}, "container": {"runtime": "shifter", "arguments": ["--image=nersc/pytorch:25.06.01", "--module=gpu,nccl-plugin"], "entry": [], "env": {"HF_HOME": "\"$SCRATCH/hf\""}}}' /hpckit/hpckit/runtime /hpckit/templates/rank.sh /hpckit/templates/linkage.sh /hpckit/templates/attempt.sh /hpckit/templates/strict.sh /hpckit/templates/code.sh

# Each start of this script is a new attempt, with its own logs in $hpckit_dir.
hpckit_dir=''
# shellcheck source=/dev/null
source "$HPCKIT_RUN_DIR/attempt.sh"
hpckit_begin slurm
bash "$HPCKIT_RUN_DIR/code.sh" "$hpckit_dir" /project /project/runs/resnet || true

# The ranks meet on the first node. The job id gives a port of its own to each job that shares it.
MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
MASTER_PORT=$((20000 + SLURM_JOB_ID % 9000))
while (: <"/dev/tcp/127.0.0.1/$MASTER_PORT") 2>/dev/null; do MASTER_PORT=$((20000 + (MASTER_PORT + 1009) % 9000)); done
export MASTER_ADDR MASTER_PORT
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-16}
export OMP_WAIT_POLICY=${OMP_WAIT_POLICY:-passive} # idle threads leave their cores to data loading

# What runs once, before the ranks start, in a shell of its own.
hpckit_save setup.sh <<'SETUP'
# The network: slingshot. A module or an export further down may know better.
export NCCL_SOCKET_IFNAME=hsn
export GLOO_SOCKET_IFNAME=hsn0
export NCCL_CROSS_NIC=1
export NCCL_NET_GDR_LEVEL=PHB
export FI_CXI_DEFAULT_CQ_SIZE=131072
export FI_CXI_DISABLE_HOST_REGISTER=1

cd /project
module load pytorch
export CUDA_VISIBLE_DEVICES=3,2,1,0
export FI_MR_CACHE_MONITOR=userfaultfd
export HDF5_USE_FILE_LOCKING=FALSE
export HPCKIT_VALUE_note='first try'
source .venv/bin/activate; set -e
{ set +ux; } 2>/dev/null
export HF_HOME="$SCRATCH/hf"
# The image may overwrite these, so the rank wrapper sets them again inside.
export HPCKIT_ENV_HF_HOME="$SCRATCH/hf"
export HPCKIT_ENV_CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES # Slurm overwrites the original in each task
hpckit_set_up=true
SETUP

# What each rank runs.
hpckit_save command.sh <<'COMMAND'
python train.py --batch-size 48 --note "${HPCKIT_VALUE_note}"
COMMAND

hpckit_launch() {
  srun --ntasks=8 --nodes=2 --ntasks-per-node=4 --cpus-per-task=32 --kill-on-bad-exit=1 --export=ALL \
    shifter --image=nersc/pytorch:25.06.01 --module=gpu,nccl-plugin \
    bash "$HPCKIT_RUN_DIR/rank.sh" srun &
}
hpckit_run
