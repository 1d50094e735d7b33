"""What each rank of the doctor's job runs. It records what it finds and exits 0; the judging is done elsewhere.

Whatever can crash or hang runs in a process of its own.
"""

from __future__ import annotations

import importlib.util
import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
import time
from typing import Any, Callable

_HERE = os.path.dirname(os.path.abspath(__file__))
_open_record = runpy.run_path(os.path.join(os.path.dirname(_HERE), "record_files.py"))["open_record"]
_RANK, _SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
_RENDEZVOUS_TIMEOUT_S = float(os.environ.get("HPCKIT_DOCTOR_TIMEOUT_S", 30))
_MPI_TIMEOUT_S, _TORCH_TIMEOUT_S = 90, 300
_MAX_HOSTS = 64
_MPI4PY = (
    "import json; from mpi4py import MPI; world = MPI.COMM_WORLD; "
    "print(json.dumps({'size': world.size, 'sum': world.allreduce(1), 'version': MPI.Get_library_version()[:60]}))"
)
_MPI_IN_C = r"""
#include <mpi.h>
#include <stdio.h>
int main(void) {
  int one = 1, size, sum, length;
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  MPI_Init(NULL, NULL);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Get_library_version(version, &length);
  printf("{\"size\": %d, \"sum\": %d, \"version\": \"%.8s\"}\n", size, sum, version);
  return MPI_Finalize();
}
"""


def main() -> None:
    stage("network", network)
    met = stage("rendezvous", rendezvous)
    stage("hosts", lambda: {"addresses": {host: addresses(host) for host in met.get("hosts", [])}})
    if "error" not in met:
        stage("all-reduce", all_reduce)
        stage("mpi", mpi)  # last, as a failing MPI may take the whole job with it


def stage(name: str, examine: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    record({"event": name, "error": "it was ended before it finished"})
    try:
        found = examine()
    except OSError as error:
        found = {"error": str(error)}
    record({"event": name, **found})
    return found


def record(event: dict[str, Any]) -> None:
    with open(os.environ["HPCKIT_RECORD"] + ".doctor.json", "a", opener=_open_record) as file:
        file.write(json.dumps(event) + "\n")


def addresses(host: str) -> list[str]:
    try:
        return sorted({str(entry[4][0]) for entry in socket.getaddrinfo(host, None)})
    except (OSError, UnicodeError):
        return []


def network() -> dict[str, Any]:
    master = os.environ["MASTER_ADDR"]
    return {
        "master": master,
        "master_addresses": addresses(master),
        "interfaces": [name for _, name in socket.if_nameindex()],
        "wanted": {name: os.environ.get(name, "") for name in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")},
        "has_gpu_driver": any(map(os.path.exists, ("/proc/driver/nvidia", "/dev/nvidiactl", "/dev/kfd"))),
    }


def rendezvous() -> dict[str, Any]:
    """Meet where torch would, and learn one another's host names."""
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    deadline = time.monotonic() + _RENDEZVOUS_TIMEOUT_S
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":  # torchrun has met there, and holds the port
        return {"hosts": [socket.gethostname()]}
    if _RANK == 0:
        return {"hosts": accept_other_ranks(address[1], deadline)}
    while True:
        try:
            connection = socket.create_connection(address, timeout=_RENDEZVOUS_TIMEOUT_S)
            break
        except OSError as error:
            if isinstance(error, socket.gaierror) or time.monotonic() > deadline:
                return {"error": f"cannot connect to {address[0]}:{address[1]}: {error}", "unreachable": True}
            time.sleep(0.2)
    with connection, connection.makefile() as answers:
        connection.settimeout(2 * _RENDEZVOUS_TIMEOUT_S)
        connection.sendall(socket.gethostname().encode() + b"\n")
        hosts = answers.readline().split()
    return {"hosts": hosts} if hosts else {"error": "rank 0 gave up waiting for the others"}


def accept_other_ranks(port: int, deadline: float) -> list[str]:
    dual = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual else socket.AF_INET
    connections: list[socket.socket] = []
    hosts = {socket.gethostname()}
    with socket.create_server(("", port), family=family, backlog=_SIZE, dualstack_ipv6=dual) as server:
        while len(connections) < _SIZE - 1:
            server.settimeout(max(deadline - time.monotonic(), 1))
            connections.append(server.accept()[0])
            connections[-1].settimeout(_RENDEZVOUS_TIMEOUT_S)
            hosts.add(connections[-1].recv(256).decode(errors="replace").strip())
    names = sorted(hosts)[:_MAX_HOSTS]
    for connection in connections:  # only now, with the port free for torch
        with connection:
            connection.sendall(" ".join(names).encode() + b"\n")
    return names


def all_reduce() -> dict[str, Any]:
    if importlib.util.find_spec("torch") is None:
        return {"missing": f"{sys.executable} has no torch"}
    return run([sys.executable, os.path.join(_HERE, "all_reduce.py")], _TORCH_TIMEOUT_S)


def mpi() -> dict[str, Any]:
    if importlib.util.find_spec("mpi4py"):
        loads = subprocess.run([sys.executable, "-c", "import mpi4py; mpi4py.rc.initialize = False; import mpi4py.MPI"])
        if loads.returncode == 0:
            return {"through": "mpi4py", **run([sys.executable, "-c", _MPI4PY], _MPI_TIMEOUT_S)}
    if not shutil.which("mpicc"):
        return {"missing": "there is neither a working mpi4py nor mpicc"}
    program = os.environ["HPCKIT_RECORD"] + ".mpi"
    compiled = subprocess.run(["mpicc", "-x", "c", "-", "-o", program], input=_MPI_IN_C.encode())
    if compiled.returncode:
        return {"missing": "there is no working mpi4py, and mpicc cannot compile on the node"}
    try:
        return {"through": "mpicc", **run([program], _MPI_TIMEOUT_S)}
    finally:
        os.remove(program)


def run(command: list[str], timeout_s: int) -> dict[str, Any]:
    """Run it, and merge the JSON lines that it prints. MPI passes descriptors, so none is closed."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, close_fds=False) as process:
        try:
            output, problem = process.communicate(timeout=timeout_s)[0], ""
        except subprocess.TimeoutExpired:
            process.kill()
            output, problem = process.communicate()[0], f"it did not finish in {timeout_s} s"
    sys.stdout.buffer.write(output)
    lines = output.decode(errors="replace").splitlines()
    found = {name: value for line in lines if line.startswith('{"') for name, value in json.loads(line).items()}
    if process.returncode:
        found.setdefault("error", problem or f"it exited with code {process.returncode}")
    return found


if __name__ == "__main__":
    main()
