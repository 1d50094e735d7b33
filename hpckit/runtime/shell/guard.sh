#!/usr/bin/env bash
# The batch script's side of the guard, which runs the checks inside the job. attempt.sh sources it.
#
#   hpckit_guard DIRECTORY PYTHON report|cancel|trial [PROJECT]
#
# holds the job back if a run in --after is wrong, and starts the guard. PYTHON finds hpckit from DIRECTORY, and
# PROJECT has log formats or causes of its own.
#
# Whoever wants the ranks ended leaves a file in the attempt, so that a client or a rank on another host can too:
#
#   cancel.save     a finding of on_fail; a program that calls should_stop() may save first
#   cancel.kill     the same, but the weights may be damaged, so nothing must save them
#   cancel.trial    a rank has taken the steps of the trial
#   cancel.printed  the guard has read those steps in a log; each Python stops by itself when it sees this

# shellcheck disable=SC2034,SC2154  # it shares variables with attempt.sh
hpckit_guard_shell='' hpckit_guard_python=''

hpckit_guard() {
  hpckit_guard_directory=$1 hpckit_guard_python=$2 hpckit_guard_project=${4:-}
  touch "$hpckit_dir"/guard.{jsonl,log} || true
  hpckit_judge_earlier_runs
  hpckit_in_guard_shell "$3" 187>&- >>"$hpckit_dir/guard.log" 2>&1 &
  hpckit_guard_shell=$!
}

hpckit_become_guard() { # ACTION [PREFIX...]; call it in a subshell
  cd "$hpckit_guard_directory" || cd /
  export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MALLOC_ARENA_MAX=1 ARROW_DEFAULT_MEMORY_POOL=system # to stay small
  [[ -z $hpckit_guard_project ]] || export HPCKIT_PATH=$hpckit_guard_project${HPCKIT_PATH:+:$HPCKIT_PATH}
  exec </dev/null 187>&- >>"$hpckit_dir/guard.log" 2>&1
  exec "${@:2}" "$hpckit_guard_python" -m hpckit.api.guard "$HPCKIT_RUN_DIR" "$1"
}

hpckit_record_guard() { # EVENT EXIT_CODE
  echo "{\"time\": ${EPOCHSECONDS:-$(date +%s)}, \"event\": \"$1\", \"exit_code\": $2}" >>"$hpckit_dir/guard.jsonl" || true
}

hpckit_judge_earlier_runs() {
  [[ -e $HPCKIT_RUN_DIR/after.json || (-n ${HPCKIT_POINT:-} && -e $HPCKIT_RUN_DIR/../after.json) ]] || return 0
  ! grep -qs '"event": "launch"' "$HPCKIT_RUN_DIR"/attempts/*/batch.jsonl || return 0
  local status=0
  hpckit_become_guard after timeout 900 &
  hpckit_wait_for $! || status=$?
  if grep -qs '"event": "held_back"' "$hpckit_dir/guard.jsonl"; then
    echo "hpckit: not started, as a run that it waited for has the verdict fail"
    hpckit_restarts_left=0
    hpckit_stop after-fail
    exit 143
  elif ((status != 0)); then
    echo "hpckit: starting without a verdict on the runs that it waited for; see $hpckit_dir/guard.log"
    hpckit_record_guard after_unchecked "$status"
  fi
}

hpckit_in_guard_shell() { # report|cancel|trial
  set +eu
  local python='' told='' delay_s=${HPCKIT_GUARD_START_S:-15} never
  trap '' USR1 USR2
  trap 'kill $python 2>/dev/null; wait $python; exit 0' TERM
  exec {never}<> <(:) # to wait on, with no process that could outlive the job
  echo 1000 >"/proc/$BASHPID/oom_score_adj" # if the job runs out of memory, the guard goes first
  # The checks take a second to import, which a short job is spared unless that could change what happens to it.
  [[ $1 != trial ]] || delay_s=2
  [[ $1 != cancel && ! -e $hpckit_dir/notify.sh ]] || delay_s=0
  if "$hpckit_guard_python" -I -S -c '' </dev/null; then
    hpckit_pause "$delay_s" "$1"
    hpckit_become_guard watch nice -n 10 &
    python=$!
    while kill -0 $python 2>/dev/null; do hpckit_pause 1 "$1"; done
    wait $python
  else
    (exit $?)
  fi
  local status=$?
  python=''
  read -rt 1 -u "$never" # a TERM for the whole job is no failure of the guard
  hpckit_record_guard missing "$status"
  while kill -0 $$ 2>/dev/null; do hpckit_pause 1 "$1"; done
}

hpckit_pause() { # SECONDS report|cancel|trial: waits, and tells the batch shell of a request to end the ranks
  local until=$((SECONDS + $1)) pause_s=1 request
  [[ $2 != trial ]] || pause_s=0.2
  while ((SECONDS < until)); do
    read -rt "$pause_s" -u "$never"
    kill -0 $$ 2>/dev/null || { kill "$python" 2>/dev/null; exit; }
    [[ $2 != report && -z $told ]] || continue
    for request in "$hpckit_dir"/cancel.*; do # a listing, as NFS remembers for a minute that a name was missing
      [[ ! -e $request ]] || { told=true && kill -USR2 $$; }
    done
  done
}

hpckit_on_cancel_request() {
  local why=on-fail
  [[ -e $hpckit_dir/cancel.save || -e $hpckit_dir/cancel.kill ]] || why=trial
  [[ $why == on-fail || -e $hpckit_dir/cancel.trial || -e $hpckit_dir/cancel.printed ]] || return 0
  hpckit_read_reports
  [[ -z $hpckit_why$hpckit_launcher_status && ! -e $hpckit_dir/failed ]] || return 0 # it is ending by itself
  hpckit_restarts_left=0
  hpckit_stop "$why"
  if [[ $why == trial ]]; then
    echo "hpckit: the trial has taken its steps"
    hpckit_end_trial
  else
    echo "hpckit: ending the job, as on_fail asks"
    [[ -e $hpckit_dir/cancel.kill ]] || hpckit_let_ranks_save
  fi
  [[ -n $hpckit_launcher_status ]] || hpckit_kill_ranks
  [[ -n $hpckit_launch_shell ]] || kill "$hpckit_setup_shell" 2>/dev/null
  [[ -n $hpckit_teardown_status ]] || hpckit_wait_for_launch_shell
  exit 143
}

hpckit_count() { # SUFFIX: prints how many of the ranks' files have it
  find "$hpckit_dir" -mindepth 2 -name "*.$1" | wc -l
}

hpckit_wait_for_launcher() { # SECONDS [SUFFIX]: with SUFFIX, only until a rank has such a file
  local deadline=$((SECONDS + $1))
  while hpckit_read_reports && [[ -z $hpckit_launcher_status ]] && ((SECONDS < deadline)); do
    [[ -z ${2:-} ]] || (($(hpckit_count "$2") == 0)) || return 0
    sleep 0.2
  done
}

hpckit_let_ranks_save() {
  (($(hpckit_count listens))) || return 0
  hpckit_wait_for_launcher 30 stopped
  (($(hpckit_count stopped) == 0)) || hpckit_wait_for_launcher 600
}

# The ranks that have taken their steps wait, as one that left would make the others fail. Some may count no steps.
hpckit_end_trial() {
  [[ ! -e $hpckit_dir/cancel.printed ]] || hpckit_wait_for_launcher 3 trial
  local arrived=0 now since=$SECONDS
  while now=$(hpckit_count trial) && ((now > 0 && now < HPCKIT_TRIAL_RANKS)); do
    ((now == arrived)) || arrived=$now since=$SECONDS
    ((SECONDS - since < ${HPCKIT_TRIAL_WAIT_S:-10})) || return 0
    sleep 0.2
  done
  ((now > 0)) || return 0
  true >>"$hpckit_dir/trial.over"
  hpckit_wait_for_launcher 30
}

hpckit_kill_ranks() { # without a TERM, at which many programs save
  local process others=()
  [[ -n $hpckit_launcher ]] || return 0
  for process in $(hpckit_process_tree "$hpckit_launcher"); do
    if [[ $(cat "/proc/$process/comm") == srun ]]; then kill "$process"; else others+=("$process"); fi # srun sends KILL
  done 2>/dev/null
  ((${#others[@]} == 0)) || kill -KILL "${others[@]}" 2>/dev/null
  hpckit_wait_for_launcher 10
}

hpckit_end_guard() { # without waiting for it; one that is gone already was killed
  [[ -n $hpckit_guard_shell ]] || return 0
  if ! kill "$hpckit_guard_shell" 2>/dev/null; then
    wait "$hpckit_guard_shell"
    local status=$?
    ((status == 0 || status == 143)) || hpckit_record_guard missing "$status"
  fi
}

hpckit_is_notify_due() {
  [[ -e $hpckit_dir/notify.sh && -n $hpckit_guard_python ]] && ! $hpckit_restarts
}

hpckit_notify_of_end() {
  [[ -z $hpckit_guard_shell ]] || wait "$hpckit_guard_shell" 2>/dev/null # it may be sending an alarm
  (hpckit_become_guard end timeout -s KILL 300)
  hpckit_record notify_ended exit_code $?
}
