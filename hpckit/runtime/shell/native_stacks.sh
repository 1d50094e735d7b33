#!/usr/bin/env bash
# Answers requests for stacks on behalf of this node's compiled MPI programs, with eu-stack or gdb. One rank of each
# node runs it. It attaches to a program only when asked: by the watchdog, or by `hpckit stacks`.
#
#   native_stacks.sh WRAPPER_PID
#
# To each rank's RECORD.native.txt it appends `== REQUEST TOOL`, and then what the tool printed.

set +eu
trap '' USR1 USR2
unset PYTHONPATH PYTHONHOME LD_PRELOAD DEBUGINFOD_URLS # gdb has a Python of its own, and would download symbols
export LC_ALL=C
shopt -s nullglob
host_directory=${HPCKIT_RECORD%/*} max_at_once=16 max_frames=100
unset HPCKIT_RECORD # by which the ranks' processes are found
declare -A answered

find_programs() { # fills `programs` with the pid of each rank's MPI program, or `python` or `unseen`, by its record
  local file pid record name
  while IFS= read -r -d '' file && IFS= read -r -d '' record; do
    pid=${file//[^0-9]/} record=${record#*=}
    [[ ${record%/*} == "$host_directory" ]] || continue
    name=$(readlink "/proc/$pid/exe")
    : "${programs[$record]:=unseen}"
    if [[ ${name##*/} == python* ]]; then # the probe answers for it, but cannot see into mpi4py's calls
      [[ ${programs[$record]} != unseen ]] || programs[$record]=python
      ! grep -qs /mpi4py/ "/proc/$pid/maps" || grep -qs /libtorch "/proc/$pid/maps" || programs[$record]=$pid
    elif grep -qs /libmpi "/proc/$pid/maps"; then
      programs[$record]=$pid
    elif [[ ${programs[$record]} == unseen ]] && grep -qsaF MPI_Init "/proc/$pid/exe"; then # linked statically
      programs[$record]=$pid
    fi
  done < <(grep -szZH '^HPCKIT_RECORD=' /proc/[0-9]*/environ)
}

print_stack() { # PID REQUEST
  local tool=none stack=''
  [[ $1 != unseen ]] || { echo "== $2 unseen" && return; } # it has not started, or hides even from its owner
  if command -v eu-stack >/dev/null; then
    tool=eu-stack stack=$(timeout -k 2 20 eu-stack -1 -m -s -n $max_frames -p "$1" 2>&1)
  fi
  if [[ $stack != *'#2 '* ]] && command -v gdb >/dev/null; then # arguments are left out, as they may be secrets
    tool=gdb stack=$(timeout -k 2 20 gdb -q -nx -batch -iex 'set auto-load off' -iex 'set width 0' \
      -iex 'set print frame-arguments none' -p "$1" -ex "backtrace $max_frames" 2>&1 | grep -aE '^#|ptrace')
  fi
  printf '== %s %s %s\n%s\n' "$2" $tool "$(cat /proc/sys/kernel/yama/ptrace_scope 2>/dev/null)" "$stack"
}

answer() {
  local record started=0
  local -A programs
  true >"$host_directory/native.busy" # the watchdog waits for it to go
  find_programs
  for record in "${!programs[@]}"; do
    [[ ${programs[$record]} != python ]] || continue
    print_stack "${programs[$record]}" "$1" >>"$record.native.txt" &
    ((++started % max_at_once)) || wait
  done
  wait
  rm -f "$host_directory/native.busy"
}

exec 3<> <(:)
while [[ -e /proc/$1 ]]; do
  for request in "${host_directory%/*}"/requests/{hang,stacks}-*; do
    [[ -n ${answered[$request]} ]] || { answered[$request]=1 && answer "${request##*/}"; }
  done
  read -r -t $((1 + ${WORLD_SIZE:-0} / 400)) -u 3 # unlike `sleep`, this leaves no process behind
done
