#!/usr/bin/env bash
# Sourced by the shells that run the user's `setup` and `command`. It ends them at the first failure that they do not
# handle. Where `set -e` would miss one, hpckit/launch/strict_shell.py has put a call of a helper into their text.

# shellcheck disable=SC2034  # ${hpckit_ok[$?]?} is empty after a substitution that worked, and else a fatal error
hpckit_ok=('') hpckit_jobs=()

hpckit_strict() { # SCRIPT RECORD LOG: the line of SCRIPT that fails is noted in RECORD, with how far LOG had got
  hpckit_script=$1 hpckit_failures=$2 hpckit_log=$3 hpckit_shell=$BASHPID
  trap hpckit_note_failure ERR
  set -e
}

hpckit_prepare_command() { # SCRIPT; signals reach the program by themselves, so this shell only has to outlive it
  trap exit TERM
  trap : USR1 USR2
  trap hpckit_end_jobs EXIT
  # shellcheck disable=SC2329
  tee() { # a program that saves after a signal still prints, so its `| tee` has to last
    ((BASHPID == $$)) || trap '' TERM USR1 USR2
    command tee "$@"
  }
  hpckit_strict "$1" "$HPCKIT_RECORD.jsonl" "$HPCKIT_RECORD.log"
}

hpckit_note_failure() {
  local frame=${#BASH_SOURCE[@]}
  [[ $BASHPID == "$hpckit_shell" ]] || return 0
  while ((--frame > 0)); do
    [[ ${BASH_SOURCE[frame]} == "$hpckit_script" ]] || continue
    printf '{"event":"failed_line","line":%d,"log_bytes":%d}\n' "${BASH_LINENO[frame - 1]}" "$(wc -c <"$hpckit_log")" \
      >>"$hpckit_failures" || :
    break
  done
}

hpckit_fail() {
  local status=${1:-$?}
  hpckit_note_failure
  exit "$status"
}

hpckit_pipeline() { # exit|return STATUS...: a stage that only got SIGPIPE has not failed
  local action=$1
  while shift && (($# > 1)); do
    (($1 != 0 && $1 != 141)) || continue
    [[ $action == return ]] || hpckit_fail "$1"
    return "$1"
  done
  return "$1"
}

hpckit_wait_for_jobs() { # a bare `wait` returns 0 whatever the jobs did; one that was sent TERM has not failed
  local job status first=0
  for job in ${hpckit_jobs[@]+"${hpckit_jobs[@]}"}; do
    while kill -0 "$job" 2>/dev/null; do wait "$job" || :; done
    wait "$job" && status=0 || status=$?
    [[ $status != 143 || -e ${HPCKIT_RECORD:-}.stopped ]] || status=0
    ((first != 0)) || first=$status
  done
  hpckit_jobs=()
  "$@"
  return $first
}

hpckit_end_jobs() {
  # shellcheck disable=SC2046
  kill $(jobs -p) 2>/dev/null || :
}
