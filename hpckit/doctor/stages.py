"""Checks each stage of the test job: host names, the interface, the rendezvous, GPUs, an all-reduce and MPI."""

import re
from typing import NamedTuple

from hpckit.checks.peers import group_by
from hpckit.model.errors import HpckitError
from hpckit.model.finding import Evidence, Finding
from hpckit.model.text import counted, name_ranks
from hpckit.records.processes import Process, rank_numbers
from hpckit.store.files import Record, parse_records, read_bytes
from hpckit.tables.run_data import RunData

_LOOPBACK = re.compile(r"127\.|::1$")
_NEED_THE_NETWORK = ("rendezvous", "all-reduce")  # these fail as a result of any earlier failure
_FIX_ADDRESS = "set MASTER_ADDR in `setup` to a name or address of the first node that the others can reach"
_FIX_VISIBLE_DEVICES = (
    "remove CUDA_VISIBLE_DEVICES and similar variables from `env` and `setup`, and check `node.gpus` and `gpu_request`"
)
_FIX_GPU_REQUEST = "correct `gpu_request`, or the partition under `queues`"


class Result(NamedTuple):
    """What one rank recorded for one stage."""

    rank: Process
    fields: Record


class DoctorRun:
    """The records of the test job, which runtime/doctor/examine.py writes."""

    def __init__(self, data: RunData) -> None:
        if data.records is None or data.plan is None:
            raise HpckitError(f"the plan.json of {data.name} is damaged. Run `hpckit doctor` again.")
        self.records, self.plan, self.ranks = data.records, data.plan, data.ranks
        self.hosts = sorted({rank.host for rank in self.ranks})
        self._stages = list(map(_read_stages, self.ranks))
        self.has_results = any(self._stages) and len(self.ranks) >= self.plan.world_size

    def stage(self, name: str) -> list[Result]:
        by_rank = zip(self.ranks, self._stages, strict=True)
        return [Result(rank, stages[name]) for rank, stages in by_rank if name in stages]


def check_stages(run: DoctorRun, earlier: list[Finding]) -> list[Finding]:
    """Return the `earlier` findings, followed by one for each stage that applies."""
    checks = {  # each depends on those before it
        "hosts": _hosts,
        "interface": _interface,
        "rendezvous": _rendezvous,
        "gpus": _gpus,
        "all-reduce": _all_reduce,
        "mpi": _mpi,
    }
    findings = list(earlier)
    for name, check in checks.items():
        finding = check(run) if run.has_results else _not_reached(name)
        if finding is None:
            continue
        failed = [each.id for each in findings if each.status == "fail"]
        if failed and finding.status == "fail" and name in _NEED_THE_NETWORK:
            finding = Finding(name, "unknown", f"cannot work until `{failed[0]}` is fixed")
        findings.append(finding)
    return findings


def _hosts(run: DoctorRun) -> Finding:
    results = run.stage("network")
    if unresolved := [each for each in results if each.fields.get("master_addresses") == []]:
        rank, fields = unresolved[0]
        return _failure("hosts", unresolved, f"{rank.host} cannot resolve {fields['master']}", _FIX_ADDRESS)
    on_other_nodes = [each for each in results if each.rank.host != run.ranks[0].host]
    if loopback := [each for each in on_other_nodes if _is_loopback(each.fields.get("master_addresses", []))]:
        rank, fields = loopback[0]
        message = f"on {rank.host}, MASTER_ADDR ({fields['master']}) resolves to that node itself"
        return _failure("hosts", loopback, message, _FIX_ADDRESS)
    has_interface = all(each.fields.get("wanted", {}).get("GLOO_SOCKET_IFNAME") for each in results)
    if len(run.hosts) > 1 and not has_interface:  # gloo then finds the nodes by their names
        for rank, fields in run.stage("hosts"):
            for host, addresses in fields.get("addresses", {}).items():
                if not addresses or _is_loopback(addresses):
                    resolved = ", ".join(addresses) or "nothing"
                    message = f"on {rank.host}, {host} resolves to {resolved}, and gloo relies on that name"
                    fix = "set `interface` to the nodes' network, or ask the cluster's staff to correct the name"
                    return Finding("hosts", "warn", message, [rank.rank or 0], fix=fix)
    return Finding("hosts", "pass", f"every rank resolves {results[0].fields.get('master')}")


def _interface(run: DoctorRun) -> Finding | None:
    """Check the network interface, if the profile chooses one."""
    results = [each for each in run.stage("network") if any(each.fields.get("wanted", {}).values())]
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        if wrong := [each for each in results if not _selects_interface(variable, each.fields, len(run.hosts) > 1)]:
            rank, fields = wrong[0]
            message = (
                f"{variable} is {fields['wanted'][variable]}, which reaches no other node from {rank.host}; "
                f"it has {', '.join(fields['interfaces'][:12])}"
            )
            in_env = variable in run.plan.site_env | run.plan.env
            fix = f"correct {variable} under `env`" if in_env else "correct `interface`, or `fabric`, which implies one"
            return _failure("interface", wrong, message, fix)
    return Finding("interface", "pass", "every node has the interface that the profile names") if results else None


def _selects_interface(variable: str, fields: Record, several_nodes: bool) -> bool:
    """Whether the variable is unset or selects a usable interface.

    gloo takes whole names. NCCL takes prefixes; a leading `^` excludes them, and `=` makes them whole names.
    """
    wanted = fields["wanted"][variable]
    if not wanted:
        return True
    present = [name for name in fields["interfaces"] if name != "lo" or not several_nodes]
    names = wanted.lstrip("^=").split(",")
    if variable.startswith("GLOO"):
        return all(name in present for name in names)
    is_exact = "=" in wanted[:2]
    matches = [name in names if is_exact else name.startswith(tuple(names)) for name in present]
    return not all(matches) if wanted.startswith("^") else any(matches)


def _is_loopback(addresses: list[str]) -> bool:
    return bool(addresses) and all(map(_LOOPBACK.match, addresses))


def _rendezvous(run: DoctorRun) -> Finding:
    results = run.stage("rendezvous")
    failed = [each for each in results if "error" in each.fields]
    if not failed:
        return Finding("rendezvous", "pass", f"{counted(len(results), 'rank')} met at MASTER_ADDR and MASTER_PORT")
    failed = [each for each in failed if each.fields.get("unreachable")] or failed  # the others only waited for these
    fix = f"{_FIX_ADDRESS}; behind a firewall, set MASTER_PORT there too"
    return _failure("rendezvous", failed, f"{failed[0].rank.name} could not reach the other ranks", fix)


def _gpus(run: DoctorRun) -> Finding | None:
    plan = run.plan
    if not plan.gpus_per_rank:
        return None
    with_torch = [each for each in run.stage("all-reduce") if "gpus" in each.fields]
    # MIG slices share their card's UUID.
    identified = [each for each in with_torch if each.fields.get("gpu") and "MIG" not in (each.rank.devices or "")]
    by_gpu = group_by(identified, lambda each: (each.rank.host, each.fields["gpu"]))
    sharing = [[each.rank for each in group] for group in by_gpu if len(group) > 1] or _with_too_few_gpus(run)
    if sharing:
        message = f"{name_ranks(rank_numbers(sharing[0]))} on {sharing[0][0].host} share a GPU"
        at_fault = rank_numbers([rank for group in sharing for rank in group])
        return Finding("gpus", "fail", message, at_fault, fix=_FIX_VISIBLE_DEVICES)
    if len(identified) == plan.world_size:
        return Finding("gpus", "pass", f"each of {counted(plan.world_size, 'rank')} has a GPU of its own")
    without_driver = [each for each in run.stage("network") if not each.fields.get("has_gpu_driver")]
    if without_gpu := [each for each in without_driver if not each.rank.devices]:
        return _failure("gpus", without_gpu, f"{without_gpu[0].rank.name} was given no GPU", _FIX_GPU_REQUEST)
    unconfirmed = "nothing shows two ranks on one GPU, but {} to confirm it"
    if without_driver:
        return Finding("gpus", "unknown", unconfirmed.format("the nodes have no GPU driver"))
    if none_found := [each for each in with_torch if each.fields["gpu_build"] and not each.fields["gpus"]]:
        fix = "set `container.gpus`" if plan.container else "load a torch that suits the node's driver in `modules`"
        message = f"torch finds no GPU on {none_found[0].rank.host}"
        return _failure("gpus", none_found, message, f"{fix}, or {_FIX_GPU_REQUEST}")
    message = unconfirmed.format("there is no recent torch built for GPUs")
    return Finding("gpus", "unknown", message, fix="load one in `modules` or `setup`")


def _with_too_few_gpus(run: DoctorRun) -> list[list[Process]]:
    """Find groups of ranks that see the same GPUs, and outnumber them."""
    if run.plan.gpu_bind:  # Slurm may then call each rank's own GPU 0
        return []
    with_devices = [rank for rank in run.ranks if rank.devices]
    groups = group_by(with_devices, lambda rank: (rank.host, rank.node_rank, rank.devices))
    return [group for group in groups if len(group) > len(set((group[0].devices or "").split(",")))]


def _all_reduce(run: DoctorRun) -> Finding:
    results, size = run.stage("all-reduce"), run.plan.world_size
    if untested := _untested("all-reduce", results):
        return untested
    backend = results[0].fields.get("backend", "torch.distributed")
    if failed := [each for each in results if "right" not in each.fields]:
        fix = "correct `interface`, `fabric` or the NCCL and gloo variables under `env`"
        if "backend" not in failed[0].fields:
            fix = "load a working torch in `modules` or `setup`"
        return _failure("all-reduce", failed, f"it failed over {backend}", fix)
    if wrong := [each for each in results if not each.fields["right"] or each.fields["size"] != size]:
        fix = "remove the NCCL tuning from `env`; if it stays wrong, report these nodes to the cluster's staff"
        return _failure("all-reduce", wrong, f"{wrong[0].rank.name} got a wrong sum over {backend}", fix)
    sent, seconds = results[0].fields["bytes"], max(each.fields["seconds"] for each in results)
    message = f"correct sum of {sent >> 20} MiB on {counted(size, 'rank')} ({backend})"
    if size > 1:
        message += f", bus bandwidth {sent / seconds * 2 * (size - 1) / size / 1e9:.3g} GB/s"
    return Finding("all-reduce", "pass", message)


def _mpi(run: DoctorRun) -> Finding:
    plan, results = run.plan, run.stage("mpi")
    if untested := _untested("mpi", results):
        return untested
    wrong = [each for each in results if each.fields.get("sum") != plan.world_size]
    fields = (wrong or results)[0].fields
    family, srun_option = _mpi_family(fields.get("version", ""))
    library = f"{family} (through {fields.get('through', 'mpi4py or mpicc')})"
    if not wrong:
        return Finding("mpi", "pass", f"{library} forms one world of {plan.world_size}")
    problem = f"forms worlds of size {fields['size']}" if "size" in fields else "fails to start"
    if plan.launcher == "mpiexec":
        fix = "have `mpiexec` name the launcher of the MPI that `modules` and `setup` load, and check `mpi_flavour`"
    elif plan.one_machine:
        fix = "set `launcher: mpiexec`"
    else:
        fix = f"set {srun_option}, or `launcher: mpiexec`"
    if run.ranks[0].mpi_launcher in ("srun", "none") or plan.launcher == "torchrun":
        message = f"the profile does not say how to start MPI, and without that {library} {problem}"
        # Separate worlds go unnoticed. An MPI that fails to start does not, and most training needs none.
        return Finding("mpi", "warn" if "size" in fields else "unknown", message, fix=f"to run MPI programs, {fix}")
    return _failure("mpi", wrong, f"{library} {problem} under {plan.launcher}", fix)


def _mpi_family(version: str) -> tuple[str, str]:
    """Return an MPI library's name, and the option with which srun starts it."""
    if "Open MPI" in version:
        return "Open MPI", "`srun: {mpi: pmix}`"
    if "MPICH" in version or "Intel" in version:
        return "MPICH" if "MPICH" in version else "Intel MPI", "`srun: {mpi: pmi2}`"
    return "MPI", "`srun: {mpi: pmix}` (pmi2 for MPICH)"


def _read_stages(rank: Process) -> dict[object, Record]:
    """Read a rank's results by stage. They are not the probe's events, whose `mpi` has other fields."""
    return {stage.get("event"): stage for stage in parse_records(read_bytes(rank.record.with_suffix(".doctor.json")))}


def _untested(name: str, results: list[Result]) -> Finding | None:
    """Report a stage that was not reached, or whose library is not installed."""
    if not results:
        return _not_reached(name)
    missing = [each.fields["missing"] for each in results if "missing" in each.fields]
    fix = "to test it, load one in `modules` or `setup`"
    return Finding(name, "unknown", missing[0], fix=fix) if missing else None


def _not_reached(name: str) -> Finding:
    return Finding(name, "unknown", "the job did not get this far")


def _failure(name: str, results: list[Result], message: str, fix: str) -> Finding:
    errors = [(rank, fields["error"]) for rank, fields in results if "error" in fields]
    evidence = [Evidence(str(rank.log), None, f"{rank.name}: {error}") for rank, error in errors[:2]]
    return Finding(name, "fail", message, rank_numbers([each.rank for each in results]), evidence, fix)
