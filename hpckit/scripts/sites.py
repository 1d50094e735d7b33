"""The site profiles that lint consults, and which of them grant GPUs to a job that requests none."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from hpckit.scripts.slurm_options import SBATCH

if TYPE_CHECKING:
    from hpckit.model.site import Site

# Names that are too common to identify a site.
_COMMON_PARTITIONS = {"batch", "debug", "normal", "low", "high", "gpu", "main", "default", "standard", "short", "long"}
_COMMON_MODULES = {"gcc", "cuda", "python", "python3", "pytorch", "openmpi", "miniforge3", "anaconda3", "rocm"}


def grants_gpus_by_default(site: "Site") -> bool:
    return site.gpu_request in ("none", "srun") or site.one_machine


@dataclass
class Sites:
    """The profile that the user chose, if any, and a function that reads all profiles."""

    chosen: "Site | None"
    read_all: Callable[[], list["Site"]]  # slow, and seldom needed

    @cached_property
    def _with_default_gpus(self) -> list["Site"]:
        return [site for site in self.read_all() if grants_gpus_by_default(site)]

    def may_grant_gpus(self, options: Mapping[str, str], modules: list[str]) -> bool:
        """Whether the site grants GPUs by default: the chosen one, or one with this partition, module or option."""
        if self.chosen:
            return grants_gpus_by_default(self.chosen)
        if options.get("constraint") == "gpu":  # at some sites, that is the whole request
            return True
        names = {module.partition("/")[0] for module in modules}
        for site in self._with_default_gpus:
            partitions = set(options.get("partition", "").split(",")) & {queue.partition for queue in site.queues}
            shared = names & {module.partition("/")[0] for module in site.modules}
            same_version = any("/" in module and module in site.modules for module in modules)
            own_option = any(name in options and name not in SBATCH for name in site.sbatch)
            if partitions - _COMMON_PARTITIONS or shared - _COMMON_MODULES or same_version or own_option:
                return True
            if partitions and shared:
                return True
        return False
