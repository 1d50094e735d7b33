#!/usr/bin/env bash
# The functions that the batch script calls on its way to the launcher: for the watchdog, mpiexec and containers.

# shellcheck disable=SC2154  # it shares variables with attempt.sh

hpckit_start_watchdog() { # report|requeue|cancel
  local hpckit_action=()
  case $1 in
    requeue) hpckit_action=(kill -USR2 $$) ;;
    cancel) hpckit_action=("${hpckit_cancel[@]}") ;;
  esac
  HPCKIT_PARENT=$$ bash "$HPCKIT_RUN_DIR/watchdog.sh" "$hpckit_dir" "${hpckit_action[@]}" &
}

hpckit_unless_set() { # PATTERN OPTION...: adds the options to hpckit_mpiexec, unless a NAME=VALUE of the environment matches
  grep -qE "^($1)" < <(env) || hpckit_mpiexec+=("${@:2}")
}

hpckit_complete_mpiexec() { # FLAVOUR: adds to hpckit_mpiexec the options that are known only at run time
  [[ $1 != openmpi ]] || hpckit_shield_open_mpi
  if [[ -z $hpckit_hosts ]]; then # on one machine, which may have fewer cores than ranks
    [[ $1 != openmpi || ${hpckit_mpiexec[*]} == *-oversubscribe* ]] || hpckit_mpiexec+=(--host "localhost:$HPCKIT_WORLD_SIZE")
    return 0
  fi
  local hpckit_name
  case $1 in
    openmpi)
      hpckit_mpiexec+=(--host "${hpckit_hosts//,/:$HPCKIT_RANKS_PER_NODE,}:$HPCKIT_RANKS_PER_NODE")
      for hpckit_name in "${hpckit_forwarded[@]}"; do hpckit_mpiexec+=(-x "$hpckit_name"); done
      ;;
    mpich | intel) hpckit_mpiexec+=(-hosts "$hpckit_hosts" -genvlist "$(IFS=, && echo "${hpckit_forwarded[*]}")") ;;
    pals) hpckit_mpiexec+=(--hosts "$hpckit_hosts") ;;
  esac
}

hpckit_shield_open_mpi() { # on TERM its daemons kill their ranks within a second, too soon to save a checkpoint
  local hpckit_shield=(env --block-signal=TERM)
  if ! "${hpckit_shield[@]}" true 2>/dev/null; then
    echo "hpckit: env has no --block-signal (coreutils 8.31), so Open MPI may kill the ranks on TERM before they save"
    return 0
  fi
  hpckit_mpiexec=("${hpckit_shield[@]}" "${hpckit_mpiexec[@]}")
  export OMPI_MCA_orte_launch_agent=${OMPI_MCA_orte_launch_agent:-${hpckit_shield[*]} orted}
  export PRTE_MCA_prte_launch_agent=${PRTE_MCA_prte_launch_agent:-${hpckit_shield[*]} prted}
}

hpckit_carry_network_variables() { # those of modules and `setup`, but for paths, which are not the image's
  local hpckit_name
  for hpckit_name in "${!NCCL_@}" "${!RCCL_@}" "${!GLOO_@}" "${!FI_@}" "${!UCX_@}"; do
    [[ ${!hpckit_name} == */* || $hpckit_name == *_VERSION ]] || export "HPCKIT_ENV_$hpckit_name=${!hpckit_name}"
  done
}

hpckit_image() { # NAME: Pyxis asks a registry for whatever does not start with . or /
  if [[ -f $1 && $1 != /* ]]; then echo "$PWD/$1"; else echo "$1"; fi
}

hpckit_write_edf() { # IMAGE WORKDIR MOUNT... -- ANNOTATION=VALUE...; an IMAGE that is itself such a file is added to
  local key=image words=("${@//\\/\\\\}")
  words=("${words[@]//\"/\\\"}")
  set -- "${words[@]//\$/\$\$}"
  [[ $1 != *.toml ]] || key=base_environment
  printf '%s = "%s"\nworkdir = "%s"\nmounts = [\n' "$key" "$1" "$2"
  shift 2
  while [[ $1 != -- ]]; do printf '  "%s",\n' "$1" && shift; done
  printf ']\n\n[annotations]\n'
  while shift && (($#)); do printf '%s = "%s"\n' "${1%%=*}" "${1#*=}"; done
}
