#!/usr/bin/env bash
# Finds the MPI that the job's compiled programs are linked against. It prints `PROGRAM<tab>LIBRARY<tab>ran|maybe` for
# each MPI library, and `launcher` in the last field for a program that starts MPI ranks itself. One rank runs it.
#
#   linkage.sh --below PID       the programs that run below that process, now and then for a few minutes
#   linkage.sh --script FILE     the programs that this script names, which may have ended too soon to be seen
#   linkage.sh WORD...           the same for a command

set +eu -f
declare -A seen
certainty=ran

inspect() {
  local program
  program=$(readlink -f "$(type -P -- "$1")")
  # A Python need not use what it has loaded. The probe asks the library itself.
  [[ -f $program && ${seen[$program]} != ran && ${program##*/} != python* ]] || return
  seen[$program]=$certainty
  case ${program##*/} in
    mpiexec* | mpirun* | orterun | prte* | srun | horovodrun) printf '%s\t\tlauncher\n' "$program" && return ;;
    mpichversion | mpivars | mpiname | ompi_info | impi_info) return ;;
  esac
  ldd "$program" | while read -r name _ library _; do
    case $name in
      libmpi[._c]* | libpmi* | libopen-[rp]*) printf '%s\t%s\t%s\n' "$program" "$(readlink -f "$library" || echo "$name")" $certainty ;;
    esac
  done
  [[ -z $I_MPI_PMI_LIBRARY ]] || printf '%s\t%s\t%s\n' "$program" "$I_MPI_PMI_LIBRARY" $certainty # Intel MPI loads it later
}

# A program runs if it starts a command, or follows one that is known to start it.
inspect_words() {
  local word previous position=first
  while read -r word; do
    for _ in 1 2 3; do
      [[ $word =~ \$\{?([A-Za-z_][A-Za-z0-9_]*)\}? ]] && word=${word/"${BASH_REMATCH[0]}"/"${!BASH_REMATCH[1]}"}
    done
    word=${word/#\~/$HOME}
    [[ $previous != cd ]] || cd "$word" || :
    case $position:${word##*/} in
      *:\;) position=first ;;
      first:if | first:case | first:while | first:until | first:function) certainty=maybe ;;
      first:*=* | first:exec | first:then | first:else | first:do | first:\{ | first:! | argument:*) ;;
      *:env | *:time | *:timeout | *:nice | *:stdbuf | *:taskset | *:numactl | *:perf | *:nsys | *:bash | *:sh)
        position=started
        ;;
      *:*.sh) # it may start its arguments, or a program of its own
        position=started
        [[ -n ${seen[$word]} ]] || { seen[$word]=1 && inspect_script "$(type -P -- "$word" || echo "$word")"; }
        ;;
      first:*) inspect "$word"; position=argument ;;
      started:[!-]*) inspect "$word" ;;
    esac
    previous=$word
  done
}

inspect_script() { # xargs knows quotes, and runs nothing but printf
  sed -E 's/(^|[[:space:]])#.*//; s/[^ ;&|]+ +--?(version|help|h|V)\b//g; s/\|\||\(\)/ ; if /g' "$1" |
    sed -E 's/[<>]/ /g; s/[;&|()]/ ; /g; s/([^\\])$/\1 ;/' | xargs printf '%s\n' | head -n 500 | inspect_words
}

descendants() {
  local child
  # shellcheck disable=SC2013  # they are words
  for child in $(cat "/proc/$1/task/$1/children" || pgrep -P "$1"); do
    ((child == $$)) || { echo "$child" && descendants "$child"; }
  done
}

case $1 in
  --below)
    trap '' USR1 USR2
    exec 3<> <(:)
    for pause in 0.2 0.3 0.5 1 2 4 8 16 32 64 128; do
      read -r -t $pause -u 3 # unlike `sleep`, this leaves no process behind when the wrapper kills us
      [[ -e /proc/$2 ]] || exit
      for pid in $(descendants "$2"); do inspect "/proc/$pid/exe"; done
    done
    ;;
  --script) inspect_script "$2" ;;
  *) printf '%s\n' "${@:1:20}" | inspect_words ;;
esac
