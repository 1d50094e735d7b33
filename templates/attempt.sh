#!/usr/bin/env bash
# Sourced by the batch script. Each start of that script is a new attempt: this gives it a folder, records why it
# ends, and has another follow if the job was cut short.
#
#   hpckit_begin slurm|local [MAX_REQUEUES requeue|new-job]
#   hpckit_save NAME     keeps standard input as a file of the attempt
#   hpckit_run           runs setup.sh, and then the batch script's hpckit_launch
#
# Three shells are at work, so that nothing in `setup` can reach the bookkeeping:
#
#   batch shell          keeps the books, and runs none of the user's text
#   - setup shell        runs `setup`, and has the user's traps; its EXIT trap runs once the ranks have ended
#     - launch shell     has the variables of `setup`, with ours put back; it reports on descriptor 187

# shellcheck disable=SC2016,SC2154  # it quotes shell text, and shares variables with the batch script
# shellcheck source=/dev/null
source "$HPCKIT_RUN_DIR/strict.sh"

hpckit_begin() {
  hpckit_scheduler=$1 hpckit_restarts=${2:-0} hpckit_successor='' hpckit_why='' hpckit_told=false
  hpckit_setup_shell='' hpckit_launch_shell='' hpckit_launcher='' hpckit_launcher_status='' hpckit_setup_jobs=''
  hpckit_environment=$(export -p) hpckit_umask=$(umask)
  if [[ ${HPCKIT_SHARE:-} == group ]]; then umask 027; else umask 077; fi
  if [[ $1 == slurm && ${2:-0}${SLURM_RESTART_COUNT:-0} == 0[!0]* && -e $HPCKIT_RUN_DIR/attempts/0 ]]; then
    echo "hpckit: Slurm has requeued a job without max_requeues. It is not run again; use \`hpckit resume\`."
    exit 1
  fi
  export HPCKIT_ATTEMPT=0
  while [[ -e $HPCKIT_RUN_DIR/attempts/$HPCKIT_ATTEMPT ]]; do
    hpckit_restarts=$((hpckit_restarts - 1))
    [[ ! -e $HPCKIT_RUN_DIR/attempts/$HPCKIT_ATTEMPT/resumed ]] || hpckit_restarts=${2:-0}
    HPCKIT_ATTEMPT=$((HPCKIT_ATTEMPT + 1))
  done
  hpckit_dir=$HPCKIT_RUN_DIR/attempts/$HPCKIT_ATTEMPT
  mkdir -p "$hpckit_dir"/{requests,stop}
  echo "logs are in $hpckit_dir"
  hpckit_slurm_log=$(readlink "/proc/$$/fd/1" || true)
  # The scheduler made that file, with the user's umask.
  [[ ! ${hpckit_slurm_log%/*} -ef $HPCKIT_RUN_DIR ]] || chmod "$(umask -S | tr -d x)" "$hpckit_slurm_log" || true
  exec >>"$hpckit_dir/batch.log" 2>&1

  hpckit_job=${HPCKIT_LOCAL_JOB:-$$}
  [[ $hpckit_scheduler == local ]] || hpckit_job=$SLURM_JOB_ID
  [[ $hpckit_scheduler == local || -z ${SLURM_ARRAY_JOB_ID:-} ]] || hpckit_job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
  local identity=()
  [[ $hpckit_scheduler == local || -n $hpckit_run_id ]] || hpckit_identify "${2:-0}"
  hpckit_record start scheduler "\"$hpckit_scheduler\"" job_id "\"$hpckit_job\"" ${identity[@]+"${identity[@]}"} \
    cpus "\"$(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/$$/status 2>/dev/null || true)\""
  exec 187<> <(:)
  trap 'hpckit_end $?' EXIT
  trap hpckit_terminated TERM
  trap hpckit_warned USR1
  trap hpckit_hung USR2

  [[ $hpckit_scheduler == slurm && ${2:-0} != 0 ]] || return 0
  if [[ $3 == new-job ]] && ((hpckit_restarts > 0)); then
    hpckit_queue_successor || true # now, since a lost node gives no notice
  elif [[ $3 == requeue ]] && ((hpckit_restarts <= 0)); then
    scontrol update "JobId=$hpckit_job" Requeue=0 || true
  fi
}

hpckit_identify() { # Slurm reuses ids, and a job that was submitted by hand has no folder of its own to be known by
  local listing name=${SLURM_JOB_NAME:-} workdir
  listing=$(SLURM_TIME_FORMAT=%s squeue --noheader --all --jobs="$hpckit_job" --format='%V|%Z' | sed -n 1p) || true
  workdir=${listing#*|} workdir=${workdir:-$(pwd -P)}
  identity=(workdir "\"$(tr -cd 'A-Za-z0-9/' <<<"$workdir")\"" name "\"$(tr -cd 'A-Za-z0-9/' <<<"$name")\"")
  # A requeue gives a job a new time of submission.
  [[ $1 != 0 || ! $listing =~ ^([0-9]+)\| ]] || identity+=(submitted "${BASH_REMATCH[1]}")
}

hpckit_save() { # for the owner alone, as the job file may be
  (umask 077 && cat >"$hpckit_dir/$1")
}

hpckit_run() {
  set +e
  hpckit_in_setup_shell &
  hpckit_setup_shell=$!
  hpckit_wait_for "$hpckit_setup_shell"
  local status=$?
  hpckit_setup_shell=''
  hpckit_read_reports
  # A trap of the user's may have ended the setup shell while the ranks go on.
  while [[ -n $hpckit_launch_shell && -z $hpckit_launcher_status ]] && kill -0 "$hpckit_launch_shell" 2>/dev/null; do
    sleep 0.2
    hpckit_read_reports
  done
  hpckit_read_reports
  [[ -n $hpckit_launch_shell ]] || hpckit_record setup_ended exit_code "$status"
  status=${hpckit_launcher_status:-$((status ? status : 1))}
  ls "$hpckit_dir" >/dev/null # so that NFS shows what other nodes have left there
  # Slurm tells the ranks to stop a moment before it tells us.
  [[ ! -e $hpckit_dir/stopped || -e $hpckit_dir/warning ]] || $hpckit_told || sleep 1
  [[ $status != 0 || ! -e $hpckit_dir/failed ]] || status=1 # not every mpiexec fails when a rank does
  exit "$status"
}

hpckit_in_setup_shell() {
  trap '[[ -n ${hpckit_waits:-} ]] || exit 143' TERM # ranks that save may still need what the user's trap removes
  trap : USR1 USR2
  trap hpckit_end_jobs EXIT
  umask "$hpckit_umask"
  hpckit_strict "$hpckit_dir/setup.sh" "$hpckit_dir/batch.jsonl" "$hpckit_dir/batch.log"
  # Our names are written into this text, and the text is parsed, before `setup` can change any of them.
  eval '{
    source '"$(printf %q "$hpckit_dir/setup.sh")"'
    { set +aefmuvxCET; } 2>/dev/null
    trap - ERR DEBUG RETURN
    [[ -n ${hpckit_set_up:-} ]] || exit 0
    echo setup_jobs "$(jobs -p | xargs)" >&187
    {
      '"$(hpckit_own_names)"'
      hpckit_in_launch_shell
    } &
    hpckit_waits=$!
    while kill -0 "$hpckit_waits" 2>/dev/null; do wait "$hpckit_waits"; done
    wait "$hpckit_waits"
    exit
  }'
}

hpckit_own_names() { # as commands that define them again
  declare -p "${!HPCKIT_@}" hpckit_dir hpckit_job ${hpckit_hosts+hpckit_hosts}
  declare -f hpckit_in_launch_shell hpckit_launch hpckit_record hpckit_wait_for hpckit_shield_open_mpi hpckit_end_jobs
}

hpckit_in_launch_shell() {
  trap : TERM USR1 USR2
  trap hpckit_end_jobs EXIT
  unset IFS
  exec >>"$hpckit_dir/batch.log" 2>&1
  echo "launch_shell $BASHPID" >&187
  hpckit_launch 187>&- # which leaves the launcher in the background
  local launcher=$! status
  echo "launcher $launcher" >&187
  hpckit_record launch
  hpckit_wait_for "$launcher"
  status=$?
  echo "launcher_status $status" >&187
  exit "$status"
}

hpckit_read_reports() {
  local name value
  while read -r -t 0 -u 187 && read -r -u 187 name value; do printf -v "hpckit_$name" %s "$value"; done
}

hpckit_wait_for() { # PID; a signal that is trapped interrupts `wait`
  while kill -0 "$1" 2>/dev/null; do wait "$1"; done
  wait "$1"
}

hpckit_shield_open_mpi() { # on TERM its daemons kill their ranks within a second, which is too soon to save
  local hpckit_shield=(env --block-signal=TERM)
  "${hpckit_shield[@]}" true 2>/dev/null || return 0 # it came with coreutils 8.31
  hpckit_mpiexec=("${hpckit_shield[@]}" "${hpckit_mpiexec[@]}")
  export OMPI_MCA_orte_launch_agent=${OMPI_MCA_orte_launch_agent:-${hpckit_shield[*]} orted}
  export PRTE_MCA_prte_launch_agent=${PRTE_MCA_prte_launch_agent:-${hpckit_shield[*]} prted}
}

hpckit_record() { # EVENT [NAME JSON]...
  local line
  line="{\"time\": ${EPOCHSECONDS:-$(date +%s)}, \"event\": \"$1\"" || true
  while (($# > 2)); do line+=", \"$2\": $3" && shift 2; done
  echo "$line}" >>"$hpckit_dir/batch.jsonl"
}

hpckit_warned() {
  true >>"$hpckit_dir/warning"
  [[ -z $hpckit_setup_shell ]] || kill -USR1 "$hpckit_setup_shell" 2>/dev/null || true # for a trap in `setup`
}

hpckit_terminated() {
  hpckit_read_reports
  ! hpckit_is_cleaning_up || return 0
  trap '' TERM # Slurm sends it twice
  hpckit_told=true
  hpckit_record terminated
  local why=cancelled
  [[ $hpckit_scheduler == slurm || ! -e $hpckit_dir/warning ]] || why=time-limit
  hpckit_stop "$(hpckit_notice || echo $why)" # at once: ranks that outlast the grace period take us with them
  [[ -n $hpckit_setup_shell$hpckit_launch_shell ]] || exit 143
  [[ -n $hpckit_launch_shell ]] || kill "$hpckit_setup_shell" 2>/dev/null
}

hpckit_is_cleaning_up() { # the attempt is over, so a TERM that no scheduler sent is a trap's `kill 0`
  [[ -n $hpckit_launcher_status ]] || grep -qs '"failed_line"' "$hpckit_dir/batch.jsonl" || return 1
  [[ ! -e $hpckit_dir/stopped || -e $hpckit_dir/failed ]] && [[ ! -e $hpckit_dir/warning ]] && ! hpckit_notice >/dev/null
}

hpckit_hung() { # the watchdog's signal
  grep -qs '"ends_job": 1' "$hpckit_dir/watchdog.jsonl" || return 0
  [[ ${HPCKIT_ON_HANG:-} == requeue ]] || hpckit_restarts=0
  hpckit_stop hang
  exit 143
}

hpckit_end() {
  local status=$1 why
  set +eu
  trap '' TERM USR1 USR2
  if why=$(hpckit_notice) && [[ $status != 0 || -e $hpckit_dir/stopped ]]; then
    hpckit_stop "$why"
  elif [[ -e $hpckit_dir/stopped && ! -e $hpckit_dir/failed ]] && { ((status == 0)) || hpckit_all_were_told; }; then
    if [[ -e $hpckit_dir/warning ]]; then hpckit_stop time-limit; else hpckit_stop signal; fi
  fi
  [[ -n $hpckit_why ]] || hpckit_withdraw_successor
  [[ -z $hpckit_why || $status != 0 ]] || status=143 # a job that was stopped has not completed
  hpckit_record end exit_code "$status"
  hpckit_read_reports
  [[ -n $hpckit_launcher_status ]] && hpckit_launcher=''
  # shellcheck disable=SC2086
  kill $hpckit_launcher $hpckit_setup_jobs 2>/dev/null
  # After a hang. Slurm kills what outlives this shell, and the user's EXIT trap has yet to run.
  [[ $hpckit_scheduler == local || -z $hpckit_setup_shell ]] || hpckit_wait_for "$hpckit_setup_shell"
  exit "$status"
}

hpckit_all_were_told() { # from outside: a launcher sends TERM too, once one rank has aborted or left
  ! grep -qa MPI_ABORT "$hpckit_dir/batch.log" &&
    [[ -z $(find "$hpckit_dir" -mindepth 2 -name '*[0-9].jsonl' -exec grep -L '"terminated":true' {} +) ]]
}

hpckit_notice() { # what Slurm has written about ending this attempt; fails if nothing
  [[ $hpckit_scheduler == slurm ]] || return 1
  local last=''
  [[ ! -f $hpckit_slurm_log ]] || last=$(tail -n 1 "$hpckit_slurm_log")
  case $last$(grep -a '\*\*\* STEP .* DUE TO' "$hpckit_dir/batch.log" || true) in
    *"DUE TO TIME LIMIT"*) echo time-limit ;;
    *"DUE TO PREEMPTION"*) echo preempted ;;
    *"DUE TO NODE FAILURE"*) echo node-failure ;;
    *"DUE TO JOB REQUEUE"*) echo requeued ;;
    *"*** JOB "*" CANCELLED AT "*) echo cancelled ;;
    *) return 1 ;;
  esac
}

hpckit_stop() { # WHY
  [[ -z $hpckit_why ]] || return 0
  hpckit_why=$1
  hpckit_record stopped why "\"$1\""
  if [[ $1 == cancelled || $1 == requeued ]] || ((hpckit_restarts <= 0)); then
    hpckit_withdraw_successor
    return 0
  fi
  trap '' TERM # requeueing ends this job
  hpckit_record restart granted true
  [[ $hpckit_scheduler == local || -n $hpckit_successor ]] || hpckit_requeue || hpckit_queue_successor ||
    hpckit_record restart granted false
}

hpckit_requeue() {
  local restarts
  restarts=$(scontrol show job "$hpckit_job" | sed -n 's/.* Restarts=\([0-9]*\).*/\1/p') || true
  ((${restarts:-0} > ${SLURM_RESTART_COUNT:-0})) || scontrol requeue "$hpckit_job" # unless Slurm has done so itself
}

hpckit_queue_successor() { # with the variables that we were submitted with, and none of this job's
  # shellcheck disable=SC2016
  hpckit_successor=$(
    umask "$hpckit_umask"
    env -i "$BASH" -c 'eval "$(cat)" 2>/dev/null
      for name in "${!SLURM@}" CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL TMPDIR; do
        [[ $name == SLURM_@(CONF|CONF_SERVER|MPI_TYPE) ]] || unset "$name"
      done
      run=$HPCKIT_RUN_DIR && unset HPCKIT_RUN_DIR
      exec sbatch --parsable "--chdir=$run" "--dependency=afterany:$1" "$run/job.sbatch" "${@:2}"' - "$hpckit_job" \
      ${hpckit_run_id:+"run-id=$hpckit_run_id"} 187>&- <<<"$hpckit_environment"$'\n'"$(declare -fx)"
  ) || return
  hpckit_successor=${hpckit_successor%%;*}
  hpckit_record successor job_id "\"$hpckit_successor\""
}

hpckit_withdraw_successor() {
  [[ -n $hpckit_successor ]] || return 0
  scancel --state=PENDING "$hpckit_successor" || true
  hpckit_successor=''
  hpckit_record successor job_id null
}
