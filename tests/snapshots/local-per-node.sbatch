#!/bin/bash
#
# resnet on local: 2 x 2 ranks under per-node. Written by hpckit VERSION.
set -e
trap : USR1 # the warning before the time limit

# A job that outlived its run directory must not write into a new run of the same name.
hpckit_run_id=''
[[ ${1:-} != run-id=* ]] || { hpckit_run_id=${1#*=} && shift; }
if [[ -n $hpckit_run_id ]] && ! grep -qsF "$hpckit_run_id" /project/runs/resnet/run.json; then
  echo "hpckit: the run that this job was submitted for has been removed" && exit 1
fi

unset HPCKIT_SHARE
export HPCKIT_RUN_DIR=/project/runs/resnet
[[ -e $HPCKIT_RUN_DIR/run.json ]] || # submitted by hand, straight from `hpckit render`
  bash /hpckit/hpckit/runtime/shell/new_run.sh "$0" 1 '{"format": 1, "name": "resnet", "site": "local", "scheduler": "local", "launcher": "per-node", "run_dir": "/project/runs/resnet", "workdir": "/project", "job_dir": "/home/me", "nodes": 2, "ranks_per_node": 2, "gpus_per_rank": 0, "gpu_bind": false, "cpus_per_rank": 1, "threads_per_rank": 1, "time_s": 1800, "data_parallel": null, "grad_accum": 1, "batch_per_rank": 96, "probe": true, "poll_interval_s": 0.5, "expect": {}, "env": {"HF_HOME": "$SCRATCH/hf"}, "command": "python train.py --batch-size {''{ batch_per_rank }} --note {''{ note }}", "params": {"note": "first try"}, "container": null}'

# Each start of this script is a new attempt, with its own logs in $hpckit_dir.
hpckit_dir=''
# shellcheck source=/dev/null
source "$HPCKIT_RUN_DIR/attempt.sh"
# shellcheck source=/dev/null
source "$HPCKIT_RUN_DIR/local.sh"
hpckit_begin
bash "$HPCKIT_RUN_DIR/code.sh" "$hpckit_dir" /project /project/runs/resnet || true

# The rendezvous is on the first node.
MASTER_ADDR=127.0.0.1
hpckit_choose_port
export MASTER_ADDR MASTER_PORT
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}

# The guard checks the job while it runs.
hpckit_guard /hpckit /env/bin/python report

# What runs once, before the ranks start, in a shell of its own.
hpckit_save setup.sh <<'SETUP'
cd /project
export HPCKIT_VALUE_note='first try'
source .venv/bin/activate; set -e
{ set +ux; } 2>/dev/null
export HF_HOME="$SCRATCH/hf"
hpckit_set_up=true
SETUP

# What each node runs.
hpckit_save command.sh <<'COMMAND'
python train.py --batch-size 96 --note "${HPCKIT_VALUE_note}"
COMMAND

hpckit_launch() {
  export NNODES=2 NPROC_PER_NODE=2
  /env/bin/python -I /project/runs/resnet/runtime/local_tasks.py --nodes=2 --tasks-per-node=1 \
    bash "$HPCKIT_RUN_DIR/rank.sh" env per-node &
}
hpckit_run
