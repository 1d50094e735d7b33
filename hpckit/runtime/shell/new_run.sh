#!/usr/bin/env bash
# Makes the run directory of a script that went straight from `hpckit render` to the scheduler.
#
#   new_run.sh SCRIPT FORMAT_VERSION PLAN_JSON [SHARED_PLAN_JSON]

set -e
script=$1 format=$2 plan=$3 shared_plan=${4:-} run=$HPCKIT_RUN_DIR
mkdir -p "$run"
if [[ -n $(find "$run/" -mindepth 1 -maxdepth 1 ! -name 'slurm-*.out') ]]; then # the scheduler's log may be there
  echo "hpckit: $run is not empty, and a run never overwrites anything. Render the script with another --run-dir." >&2
  exit 2
fi
umask 077
chmod go-rwx "$run"
echo '*' >"$run/.gitignore"
cp -R --no-preserve=mode "${0%/shell/*}" "${0%/*}"/*.sh "$run"
rm -r "$run/runtime/shell" "$run"/{new_run,point}.sh
if [[ -n $shared_plan ]]; then
  echo "$shared_plan" >"$run/plan.shared.json"
  chmod -R g+rX "$run"
fi
cat "$script" >"$run/job.sbatch"
echo "$plan" >"$run/plan.json"
[[ -z $shared_plan ]] || umask 027
echo "{\"format\": $format, \"created\": $(date +%s)}" >"$run/run.json"
