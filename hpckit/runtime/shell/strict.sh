#!/usr/bin/env bash
# Sourced by the shells that run the user's `setup`, `command` and `teardown`. It ends them at the first failure that
# they do not handle. Where `set -e` would miss one, strict_shell.py has inserted a call of one of these functions.

# shellcheck disable=SC2034  # ${hpckit_ok[$?]?} is empty after a substitution that worked, and else a fatal error
hpckit_ok=('') hpckit_jobs=() hpckit_killed=' ' hpckit_last_try=0

hpckit_strict() { # SCRIPT RECORD LOG: a failure appends its line of SCRIPT, and the size of LOG, to RECORD
  hpckit_script=$1 hpckit_failures=$2 hpckit_log=$3 hpckit_shell=$BASHPID
  trap '{ hpckit_on_error "$?" "$_"; } 2>/dev/null' ERR
  set -e
}

hpckit_prepare_command() { # SCRIPT; signals reach the program by themselves, so this shell only has to outlive it
  trap exit TERM
  trap : USR1 USR2
  trap hpckit_end_jobs EXIT
  # shellcheck disable=SC2329
  tee() { # a program that saves after a signal still prints, so its `| tee` must survive the signal
    ((BASHPID == $$)) || trap '' TERM USR1 USR2
    command tee "$@"
  }
  hpckit_strict "$1" "$HPCKIT_RECORD.jsonl" "$HPCKIT_RECORD.log"
}

hpckit_on_error() { # STATUS LAST_ARGUMENT
  [[ $- == *e* ]] || return 0
  # A sourced file whose last line is a false test has not failed. The `set -e` that follows the `source` takes over.
  if [[ ${FUNCNAME[1]}:${BASH_SOURCE[1]}:$1 == "source:$hpckit_script:1" && ${BASH_COMMAND%% *} =~ ^(source|\.)$ ]] &&
    grep -avE '^\s*(#|$|fi\b|done\b)' -- "$2" | tail -n 1 | grep -qE '^\s*(\[\[?|test|command -v) .*&&'; then
    set +e
  else
    hpckit_note_failure "$1"
  fi
}

hpckit_note_failure() { # STATUS [also-in-a-subshell]
  local frame=${#BASH_SOURCE[@]}
  [[ $BASHPID == "$hpckit_shell" || -n ${2:-} ]] || return 0
  while ((--frame > 0)); do
    [[ ${BASH_SOURCE[frame]} == "$hpckit_script" ]] || continue
    printf '{"event":"failed_line","line":%d,"exit_code":%d,"log_bytes":%d}\n' "${BASH_LINENO[frame - 1]}" "$1" \
      "$(wc -c <"$hpckit_log")" >>"$hpckit_failures" || :
    break
  done
} 2>/dev/null

hpckit_substitution_failed() { # without an exit code, as only a subshell may be ending
  hpckit_note_failure 0 also-in-a-subshell
  echo "a command substitution failed"
} 2>/dev/null

hpckit_fail() {
  { local status=${1:-$?} && hpckit_note_failure "$status"; } 2>/dev/null
  exit "$status"
}

hpckit_fail_unless_flag() { # VALUE of a command `$X`: `false` is a flag, and not a failure
  local status=$?
  [[ $1 != false ]] || return 1
  hpckit_fail "$status"
}

hpckit_tried() { # before `&& break`
  hpckit_last_try=$?
  return "$hpckit_last_try"
}

hpckit_gave_up() { # after the loop
  local status=$hpckit_last_try
  hpckit_last_try=0
  return "$status"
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

hpckit_checked() { # COMMAND...
  local IFS=' '
  case $1 in
    *grep) "$@" || { local status=$? && ((status == 1)); } || return "$status" ;; # a filter that lets nothing through
    kill) [[ " $* " == *" -0 "* ]] || hpckit_killed+="${*:2} "; "$@" ;;
    wait) shift && hpckit_wait_for_jobs "$@" ;;
    trap)
      shift && [[ $1 != -- ]] || shift
      # shellcheck disable=SC2064
      if [[ $1 == -* || -z $1 ]]; then trap "$@"; else trap "hpckit_trap_starts && :; $1"$'\nhpckit_trap_ends' "${@:2}"; fi
      ;;
  esac
}

hpckit_trap_starts() { # a trap that cleans up or copies results runs to its end
  local status=$?
  hpckit_options=$-
  set +e
  return "$status"
} 2>/dev/null

hpckit_trap_ends() { # the same trap may also handle a signal, after which the script continues
  [[ $hpckit_options != *e* ]] || set -e
} 2>/dev/null

hpckit_wait_for_jobs() { # [PID]...: `wait` itself reports only the last job. A job that the script killed has not failed.
  local job status first=0 jobs=("$@")
  [[ ${1:-} != -* ]] || { wait "$@" && status=0 || status=$?; hpckit_forget_ended_jobs; return "$status"; }
  (($#)) || for job in "${!hpckit_jobs[@]}"; do [[ ${hpckit_jobs[job]} != "$BASHPID" ]] || jobs+=("$job"); done
  for job in ${jobs[@]+"${jobs[@]}"}; do
    while wait "$job" 2>/dev/null && status=0 || status=$?; ((status > 128)) && kill -0 "$job" 2>/dev/null; do :; done
    ((status != 127)) || ! kill -0 "$job" 2>/dev/null || status=0 # it was disowned
    ((status <= 128)) || [[ $hpckit_killed != *" $job "* && $hpckit_killed != *" %"* ]] || status=0
    ((first != 0)) || first=$status
    [[ $job == *[!0-9]* ]] || unset "hpckit_jobs[job]"
  done
  (($#)) || wait
  return "$first"
}

hpckit_forget_ended_jobs() {
  local job
  for job in "${!hpckit_jobs[@]}"; do kill -0 "$job" 2>/dev/null || unset "hpckit_jobs[job]"; done
}

hpckit_end_jobs() {
  local IFS=$'\n'
  # shellcheck disable=SC2046
  kill $(jobs -p) || :
} 2>/dev/null
