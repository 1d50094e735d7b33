"""Surveys the cluster at hand and writes a commented site profile for it. Only `sinfo` has to answer."""

import datetime
import getpass
import json
import re
import socket
from pathlib import Path
from typing import Any

import jinja2

from hpckit.model.errors import HpckitError, warn
from hpckit.model.search_path import render_template
from hpckit.schedulers.commands import run_command
from hpckit.schedulers.slurm import sinfo
from hpckit.schedulers.slurm.commands import CommandFailedError, call, means_no_accounting


def write_profile() -> str:
    """Return the text of a profile for this cluster."""
    queues, user, host = sinfo.read_queues(), getpass.getuser(), socket.gethostname()
    associations = _sacctmgr("assoc", f"user={user}", "format=Account,QOS")
    allowed_qos = {name for row in associations or [] for name in row[-1].split(",")}
    qos = [row for row in _sacctmgr("qos", "format=Name,MaxWall,MaxTRES") or [] if row[0] in allowed_qos]
    default_account = _sacctmgr("user", user, "format=DefaultAccount")
    return render_template(
        "profile.yaml.j2",
        _add_filters,
        today=datetime.date.today(),
        host=host,
        login_nodes=re.sub(r"\d+(?=\.|$)", "*", host, count=1),  # they differ in their numbers
        config=_read_config(),
        queues=queues,
        accounts=None if associations is None else sorted({row[0] for row in associations}),
        default_account=default_account[0][0] if default_account else None,
        qos_limits={name: ", ".join(filter(None, limits)) for name, *limits in qos},
        mpi_types=_read_mpi_types(),
        fabric=find_fabric(Path("/sys/class")),
    )


def parse_mpi_types(listing: str) -> list[str]:
    """Parse `srun --mpi=list`. Slurm 22.05 and later indent each name; earlier ones put `srun: ` before it."""
    return sorted(set(re.findall(r"^(?:srun:)?[ \t]+(\w+)[ \t]*$", listing, re.MULTILINE)) - {"none"})


def find_fabric(classes: Path) -> str | None:
    if any(classes.glob("cxi/*")):
        return "slingshot"
    if any(driver.resolve().name == "efa" for driver in classes.glob("infiniband/*/device/driver")):
        return "efa"
    # Omni-Path calls its link InfiniBand too, and needs other settings.
    links = [path for path in classes.glob("infiniband/*/ports/*/link_layer") if "/hfi" not in str(path)]
    return "infiniband" if any(link.read_text().strip() == "InfiniBand" for link in links) else None


def _read_config() -> dict[str, str]:
    try:
        return sinfo.parse_config(call("scontrol", "show", "config"))
    except HpckitError as error:
        warn(f"the profile is written without Slurm's configuration: {error}")
        return {}


def _sacctmgr(*query: str) -> list[list[str]] | None:
    """Return the rows of `sacctmgr show`, or None if there is no accounting that can be read."""
    try:
        listing = call("sacctmgr", "--noheader", "--parsable2", "show", *query)
    except HpckitError as error:
        if not means_no_accounting(error):
            warn(f"the profile is written without accounts and QOS: {error}")
        return None
    return [line.split("|") for line in listing.splitlines() if line.strip()]


def _read_mpi_types() -> list[str]:
    try:
        result = run_command(["srun", "--mpi=list"], timeout_s=60)
        if result.returncode:
            raise CommandFailedError("srun", result.returncode, result.stderr)
    except HpckitError as error:
        warn(f"the profile is written without srun's MPI types: {error}")
        return []
    return parse_mpi_types(result.stdout + result.stderr)  # the stream depends on the version


def _add_filters(environment: jinja2.Environment) -> None:
    environment.filters["yaml"] = _flow_yaml


def _flow_yaml(value: Any) -> str:
    """Write a value as one line of YAML, leaving out keys that have their defaults."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(exclude_defaults=True)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow_yaml(item)}" for key, item in value.items()) + "}"
    plain = isinstance(value, str) and re.fullmatch(r"(?!null$)\w[\w.-]*", value, re.IGNORECASE)
    return value if plain else json.dumps(value)
