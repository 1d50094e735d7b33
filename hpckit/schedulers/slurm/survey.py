"""What a cluster says about itself, beyond its partitions. Only `sinfo` has to answer."""

import getpass
import re
import socket
from dataclasses import dataclass
from pathlib import Path

from hpckit.model.errors import HpckitError, warn
from hpckit.model.site import Queue
from hpckit.schedulers.commands import run_command
from hpckit.schedulers.slurm import sinfo
from hpckit.schedulers.slurm.commands import call

_DEVICE_CLASSES = Path("/sys/class")


@dataclass(frozen=True)
class Survey:
    host: str
    config: dict[str, str]
    queues: list[Queue]
    accounts: list[str] | None  # None without accounting
    default_account: str | None
    qos_limits: dict[str, str]  # of those that the user may use
    mpi_types: list[str]
    fabric: str | None


def survey_cluster() -> Survey:
    queues, user = sinfo.read_queues(), getpass.getuser()
    config = dict(re.findall(r"^(\w+)\s*= (.*?)\s*$", _ask("scontrol", "show", "config") or "", re.MULTILINE))
    associations = _accounting("assoc", f"user={user}", "format=Account,QOS")
    allowed = {name for row in associations or [] for name in row[-1].split(",")}
    qos = [row for row in _accounting("qos", "format=Name,MaxWall,MaxTRES") or [] if row[0] in allowed]
    default = _accounting("user", user, "format=DefaultAccount")
    return Survey(
        host=socket.gethostname(),
        config=config,
        queues=queues,
        accounts=None if associations is None else sorted({row[0] for row in associations}),
        default_account=default[0][0] if default else None,
        qos_limits={name: ", ".join(filter(None, limits)) for name, *limits in qos},
        mpi_types=parse_mpi_types(_mpi_listing()),
        fabric=find_fabric(_DEVICE_CLASSES),
    )


def parse_mpi_types(listing: str) -> list[str]:
    """Slurm 22.05 and later indent each name; earlier ones put `srun: ` before it."""
    return sorted(set(re.findall(r"^(?:srun:)?[ \t]+(\w+)[ \t]*$", listing, re.MULTILINE)) - {"none"})


def find_fabric(classes: Path) -> str | None:
    if any(classes.glob("cxi/*")):
        return "slingshot"
    if any(driver.resolve().name == "efa" for driver in classes.glob("infiniband/*/device/driver")):
        return "efa"
    # Omni-Path calls its link InfiniBand too, and needs other settings.
    links = [path for path in classes.glob("infiniband/*/ports/*/link_layer") if "/hfi" not in str(path)]
    return "infiniband" if any(link.read_text().strip() == "InfiniBand" for link in links) else None


def _ask(program: str, *arguments: str) -> str | None:
    try:
        return call(program, *arguments)
    except HpckitError:
        return None


def _accounting(*query: str) -> list[list[str]] | None:
    listing = _ask("sacctmgr", "--noheader", "--parsable2", "show", *query)
    return None if listing is None else [line.split("|") for line in listing.splitlines() if line.strip()]


def _mpi_listing() -> str:
    """Which stream it comes on depends on the version."""
    try:
        result = run_command(["srun", "--mpi=list"], timeout_s=60)
    except HpckitError as error:
        warn(f"the profile lacks the MPI types: {error}")
        return ""
    return result.stdout + result.stderr
