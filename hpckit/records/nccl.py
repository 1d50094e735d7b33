"""Which network NCCL chose, from its start-up lines."""

import re
from dataclasses import dataclass
from pathlib import Path

from hpckit.model.finding import Evidence
from hpckit.model.one_pass import once_in_a_pass
from hpckit.store.files import read_part

_HEAD_BYTES = 1 << 20
_INFO = b"NCCL INFO "
_NETWORK = re.compile(r"Using network (\S.*)")
_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is ([\w;]+)")
_FAST_INTERFACE = re.compile(r"(?:NET/Socket|Bootstrap) ?: Using .*?\b((?:ib|hsn)\w*):")
_REASON = re.compile(
    r"NCCL_IB_DISABLE set by environment to 1|Failed to (open|load) libibverbs"
    r"|NET/IB ?: No device found|NET/Plugin ?: (No plugin found|Could not find)"
)


@dataclass(frozen=True)
class Transport:
    network: str
    over_tcp: bool
    verdict: Evidence
    reasons: list[Evidence]  # lines that say why a faster one was not used
    fast_interface: str | None  # an interface of a fast fabric that NCCL saw

    @property
    def verbs_unusable(self) -> bool:
        return any(line.text.startswith("NCCL_IB_DISABLE") or "libibverbs" in line.text for line in self.reasons)


def debug_files(record: Path) -> list[Path]:
    """Return the files beside a rank's record into which its processes' NCCL has logged."""
    return [file for file in _debug_files_of_host(record.parent) if file.name.startswith(f"{record.stem}.")]


@once_in_a_pass
def _debug_files_of_host(directory: Path) -> list[Path]:
    return sorted(directory.glob("*.nccl.txt"))


def read_transport(record: Path, log: Path) -> Transport | None:
    """Read NCCL's debug files beside `record`; else `log`, where a user's own NCCL_DEBUG sends those lines."""
    files = debug_files(record)
    found = [transport for file in files if (transport := _transport(file))]
    return min(found, key=lambda transport: transport.over_tcp) if found else _transport(log)


def _transport(path: Path) -> Transport | None:
    lines = _info_lines(path)
    chosen = [(match[1].strip(), line) for line in lines if (match := _NETWORK.match(line.text))]
    if not chosen:
        return None
    # A program may ask for sockets in one communicator; that is no fallback.
    network, verdict = min(chosen, key=lambda each: each[0] == "Socket")
    over_tcp = network == "Socket"
    for line in lines:
        if not over_tcp and network != "IB" and (provider := _PROVIDER.match(line.text)):
            network = f"{network} ({provider[1]})"
            over_tcp, verdict = provider[1].startswith(("tcp", "sockets")), line
            break
    interface = next((match[1] for line in lines if (match := _FAST_INTERFACE.match(line.text))), None)
    return Transport(network, over_tcp, verdict, [line for line in lines if _REASON.search(line.text)], interface)


def _info_lines(path: Path) -> list[Evidence]:
    head = read_part(path, 0, _HEAD_BYTES)
    return [
        Evidence(str(path), number, line.rpartition(_INFO)[2][:300].decode(errors="replace").strip())
        for number, line in enumerate(head.split(b"\n") if _INFO in head else [], 1)
        if _INFO in line
    ]
