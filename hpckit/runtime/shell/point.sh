#!/usr/bin/env bash
# Starts one point of a sweep. It makes the point's run directory, so that submitting thousands writes almost nothing.
#
#   point.sh SWEEP_DIR POINT [run-id=ID]

set -e
trap : USR1
sweep=$1
mapfile -t -s "$2" -n 1 row <"$sweep/points.tsv"
IFS=$'\t' read -r name variant params own_plan exports <<<"${row[0]}"
point=$sweep/$name from=$sweep/variants/$variant

if [[ ! -e $point/run.json ]]; then
  users_umask=$(umask)
  umask 077
  mkdir -p "$point"
  for shared in "$sweep"/{runtime,function,site.yaml,code.sha256,*.sh}; do
    [[ ! -e $shared ]] || ln -sfn "../${shared##*/}" "$point/${shared##*/}"
  done
  { cat "$from/job.yaml" && printf 'params: %s\n' "$params"; } >"$point/job.yaml"
  cp "$from/plan.json" "$point/plan.json"
  printf '%s\n' "$own_plan" >"$point/point.json"
  {
    # The scheduler reads its directives from the comments at the top of a script.
    while IFS= read -r line && [[ $line == '#'* ]]; do printf '%s\n' "$line"; done <"$from/job.sbatch"
    printf '%s\nsource %q --point "$@"\n' "$exports" "$from/job.sbatch"
  } >"$point/job.sbatch"
  cp "$sweep/run.json" "$point/.run.json"
  [[ ! -e $from/plan.shared.json ]] || cp -p "$from/plan.shared.json" "$point"
  chmod --reference="$sweep/points.tsv" "$point"/{job.yaml,plan.json,point.json,job.sbatch}
  chmod --reference="$sweep/run.json" "$point/.run.json"
  chmod --reference="$sweep" "$point"
  mv "$point/.run.json" "$point/run.json"
  umask "$users_umask"
fi

exec bash "$point/job.sbatch" "${@:3}"
