#!/usr/bin/env bash
# Starts one point of a sweep. Its run directory is made here, so that submitting thousands writes next to nothing.
#
#   point.sh SWEEP_DIR [run-id=ID] POINT...      of several, the one at this array task's index

set -e
trap : USR1
sweep=$1 run_id=''
shift
[[ $1 != run-id=* ]] || { run_id=$1 && shift; }
(($# == 1)) || shift "$SLURM_ARRAY_TASK_ID"
IFS=$'\t' read -r name variant params run_dir assignments < <(sed -n "$(($1 + 1)){p;q;}" "$sweep/points.tsv")
point=$sweep/$name from=$sweep/variants/$variant

if [[ ! -e $point/run.json ]]; then
  users_umask=$(umask)
  umask 077
  mkdir -p "$point"
  for shared in runtime function site.yaml code.sha256 {rank,linkage,attempt,strict,code,watchdog}.sh; do
    [[ ! -e $sweep/$shared ]] || ln -sfn "../$shared" "$point/$shared"
  done
  { cat "$from/job.yaml" && printf 'params: %s\n' "$params"; } >"$point/job.yaml"
  { sed '$d' "$from/plan.json" && printf ', "params": %s, "run_dir": %s}\n' "$params" "$run_dir"; } >"$point/plan.json"
  marker=$(grep -anm1 '^exec bash .*/point\.sh' "$from/job.sbatch" | cut -d: -f1)
  {
    sed -n "1,$((marker - 1))p" "$from/job.sbatch"
    printf '%s\n' "$assignments"
    sed "1,${marker}d" "$from/job.sbatch"
  } >"$point/job.sbatch"
  cp "$sweep/run.json" "$point/.run.json"
  [[ ! -e $from/plan.shared.json ]] || cp -p "$from/plan.shared.json" "$point"
  chmod --reference="$sweep/points.tsv" "$point"/{job.yaml,plan.json,job.sbatch}
  chmod --reference="$sweep/run.json" "$point/.run.json"
  chmod --reference="$sweep" "$point"
  mv "$point/.run.json" "$point/run.json"
  umask "$users_umask"
fi

log=$sweep/slurm-${SLURM_ARRAY_JOB_ID:-${SLURM_JOB_ID:-}}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}.out
[[ ! -e $log ]] || mv "$log" "$point/slurm-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}.out"
exec bash "$point/job.sbatch" ${run_id:+"$run_id"}
