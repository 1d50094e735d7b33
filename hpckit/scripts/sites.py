"""The profiles that a script is held against, and what they say about GPUs that nobody asked for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from hpckit.scripts.slurm_options import SBATCH

if TYPE_CHECKING:
    from hpckit.model.site import Site

# Names that clusters everywhere have, which so identify none.
_COMMON_PARTITIONS = {"batch", "debug", "normal", "low", "high", "gpu", "main", "default", "standard", "short", "long"}
_COMMON_MODULES = {"gcc", "cuda", "python", "python3", "pytorch", "openmpi", "miniforge3", "anaconda3", "rocm"}


def gives_gpus_unasked(site: "Site") -> bool:
    return site.gpu_request in ("none", "srun") or site.scheduler == "local"


@dataclass
class Sites:
    chosen: "Site | None"
    read_all: Callable[[], list["Site"]]  # slow, and seldom needed

    @cached_property
    def _generous(self) -> list["Site"]:
        return [site for site in self.read_all() if gives_gpus_unasked(site)]

    def points_to_free_gpus(self, options: Mapping[str, str], modules: list[str]) -> bool:
        """Whether the partition, the modules or a plug-in's option are those of a site that gives GPUs unasked."""
        names = {module.partition("/")[0] for module in modules}
        for site in self._generous:
            partitions = set(options.get("partition", "").split(",")) & {queue.partition for queue in site.queues}
            shared = names & {module.partition("/")[0] for module in site.modules}
            same_version = any("/" in module and module in site.modules for module in modules)
            own_option = any(name in options and name not in SBATCH for name in site.sbatch)
            if partitions - _COMMON_PARTITIONS or shared - _COMMON_MODULES or same_version or own_option:
                return True
            if partitions and shared:
                return True
        return False
