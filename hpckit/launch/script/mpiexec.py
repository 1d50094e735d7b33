"""Chooses the options that hpckit adds to a job's `mpiexec`. A binding or mapping of the user's replaces ours."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hpckit.model.launchers import LAUNCHERS, MPI_FLAVOURS, MPI_MAPPING_THAT_BINDS, MPI_MAPPING_VARIABLE, read_options

_MPIRUN = LAUNCHERS["mpirun"]


class MpiexecOptions(NamedTuple):
    always: list[str]
    placement: list[str]  # unless `setup` or a module has set one of the flavour's `binding_variables`


def mpiexec_options(
    mpiexec: Sequence[str], variables: Mapping[str, str], ranks_per_node: int, cpus_per_rank: int, one_machine: bool
) -> dict[str, MpiexecOptions]:
    """Choose the options for each `mpi_flavour`. The script adds the hosts, and the variables to forward.

    With `one_machine`, all ranks start here, whatever the plan's number of nodes.
    """
    options = read_options(_MPIRUN, mpiexec)
    given = {option.name: option.value for option in options}
    mapping = given.get("map-by", "")
    binds = not _MPIRUN.binding.isdisjoint(given) or re.search(rf"{MPI_MAPPING_THAT_BINDS}|\$|\{{\{{", mapping)
    # By default Open MPI, Intel MPI and PALS pin a rank, often to one core, which starves its threads and data loaders.
    depth = [] if given.keys() & {"d", "depth"} or "PALS_DEPTH" in variables else ["-d", str(cpus_per_rank)]
    # In Open MPI 5 this undoes some bindings of the user's.
    oversubscribe = ["--oversubscribe"] if one_machine and "oversubscribe" not in " ".join(mpiexec).lower() else []
    unbind = {
        "openmpi": ["--bind-to", "none", *oversubscribe],
        "intel": ["-genv", "I_MPI_PIN", "0"],
        "mpich": ["-bind-to", "none"],
        "pals": ["--cpu-bind", "depth", *depth],
    }
    settings = [f"{name}={value}" for name, value in variables.items()]
    settings += (_MPIRUN.sets[option.name] + option.value for option in options if option.name in _MPIRUN.sets)
    maps = one_machine or not _MPIRUN.mapping.isdisjoint(given)
    maps |= any(re.match(MPI_MAPPING_VARIABLE, setting) for setting in settings)
    always = _always(ranks_per_node, one_machine)
    chosen = {}
    for name, flavour in MPI_FLAVOURS.items():
        placement = [] if binds else unbind[name]
        placement += ["--map-by", f"ppr:{ranks_per_node}:node"] if name == "openmpi" and not maps else []
        is_set = any(re.match(flavour.binding_variables, setting) for setting in settings)
        chosen[name] = MpiexecOptions(always[name], [] if is_set else placement)
    return chosen


def _always(ranks_per_node: int, one_machine: bool) -> dict[str, list[str]]:
    hydra = ["-launcher", "fork"] if one_machine else ["-ppn", str(ranks_per_node)]
    return {
        "openmpi": ["--allow-run-as-root"],
        "intel": hydra,
        "mpich": hydra,
        "pals": ["--envall", *([] if one_machine else ["--ppn", str(ranks_per_node)])],
    }
