"""Can the ranks find and reach one another?"""

import re

from hpckit.doctor.results import Examined, failure
from hpckit.model.finding import Finding
from hpckit.model.text import counted
from hpckit.store.files import Record

_LOOPBACK = re.compile(r"127\.|::1$")
_ADDRESS = "set MASTER_ADDR in `setup` to a name or address of the first node that the others can reach"


def hosts(examined: Examined) -> Finding:
    results = examined.stage("network")
    lost = [(rank, found) for rank, found in results if found.get("master_addresses") == []]
    if lost:
        return failure("hosts", lost, f"{lost[0][0].host} cannot resolve {lost[0][1]['master']}", _ADDRESS)
    elsewhere = [(rank, found) for rank, found in results if rank.host != examined.ranks[0].host]
    if wrong := [(rank, found) for rank, found in elsewhere if _is_loopback(found.get("master_addresses", []))]:
        message = f"on {wrong[0][0].host}, MASTER_ADDR ({wrong[0][1]['master']}) means that node itself"
        return failure("hosts", wrong, message, _ADDRESS)
    has_interface = all(found.get("wanted", {}).get("GLOO_SOCKET_IFNAME") for _, found in results)
    for rank, found in examined.stage("hosts") if examined.several_hosts and not has_interface else []:
        for host, addresses in found.get("addresses", {}).items():
            if not addresses or _is_loopback(addresses):
                message = (
                    f"on {rank.host}, {host} resolves to {', '.join(addresses) or 'nothing'}, and gloo relies on it"
                )
                fix = "set `interface` to the nodes' network, or have the cluster's staff correct the name"
                return Finding("hosts", "warn", message, [rank.rank or 0], fix=fix)
    return Finding("hosts", "pass", f"every rank resolves {results[0][1].get('master')}")


def interface(examined: Examined) -> Finding | None:
    """Only where the profile chooses one."""
    results = [(rank, found) for rank, found in examined.stage("network") if any(found.get("wanted", {}).values())]
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        wrong = [(rank, found) for rank, found in results if not _usable(variable, found, examined.several_hosts)]
        if wrong:
            rank, found = wrong[0]
            message = (
                f"{variable} is {found['wanted'][variable]}, which reaches no other node from {rank.host}; "
                f"it has {', '.join(found['interfaces'][:12])}"
            )
            in_env = variable in examined.plan.site_env | examined.plan.env
            fix = f"correct {variable} under `env`" if in_env else "correct `interface`, or `fabric`, which implies one"
            return failure("interface", wrong, message, fix)
    return Finding("interface", "pass", "every node has the interface that the profile names") if results else None


def rendezvous(examined: Examined) -> Finding:
    results = examined.stage("rendezvous")
    failed = [(rank, found) for rank, found in results if "error" in found]
    if not failed:
        return Finding("rendezvous", "pass", f"{counted(len(results), 'rank')} met at MASTER_ADDR and MASTER_PORT")
    failed = [(rank, found) for rank, found in failed if found.get("unreachable")] or failed
    fix = f"{_ADDRESS}; behind a firewall, set MASTER_PORT there too"
    return failure("rendezvous", failed, f"{failed[0][0].name} did not meet the others", fix)


def _is_loopback(addresses: list[str]) -> bool:
    return bool(addresses) and all(map(_LOOPBACK.match, addresses))


def _usable(variable: str, found: Record, several_hosts: bool) -> bool:
    """gloo takes whole names. NCCL takes prefixes, with `^` for all others and `=` for whole names."""
    wanted = found["wanted"][variable]
    present = [name for name in found["interfaces"] if name != "lo" or not several_hosts]
    names = wanted.lstrip("^=").split(",")
    if not wanted or variable.startswith("GLOO"):
        return not wanted or all(name in present for name in names)
    exact, excluding = "=" in wanted[:2], wanted.startswith("^")
    return any((name in names if exact else name.startswith(tuple(names))) != excluding for name in present)
