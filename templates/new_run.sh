#!/usr/bin/env bash
# Makes the run directory of a script that went straight from `hpckit render` to sbatch.
#
#   new_run.sh SCRIPT LAYOUT_JSON TEXT_JSON FILE...
#
# The two JSON objects are the parts of the plan that colleagues may and may not read.

set -e
script=$1 layout=$2 text=$3 run=$HPCKIT_RUN_DIR
shift 3
mkdir -p "$run"
if [[ -n $(find "$run/" -mindepth 1 -maxdepth 1 ! -name 'slurm-*.out') ]]; then
  echo "hpckit: $run is not empty, and a run never overwrites anything. Render the script with another --run-dir." >&2
  exit 2
fi
umask 077
chmod go-rwx "$run"
echo '*' >"$run/.gitignore"
cp -R --no-preserve=mode "$@" "$run"
if [[ ${HPCKIT_SHARE:-} == group ]]; then
  echo "$layout" >"$run/plan.shared.json"
  chmod -R g+rX "$run"
fi
cat "$script" >"$run/job.sbatch"
echo "${layout%\}}, ${text#\{}" >"$run/plan.json"
[[ ${HPCKIT_SHARE:-} != group ]] || umask 027
echo "${layout%%,*}, \"created\": $(date +%s)}" >"$run/run.json" # the plan begins with the format version
