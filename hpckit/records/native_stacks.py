"""Reads the stacks that eu-stack or gdb took of a compiled MPI program, and finds the MPI call that it was in."""

import re
from dataclasses import dataclass
from pathlib import Path

from hpckit.store.files import read_tail

ANY_MPI_CALL = "an MPI call"
_TAIL_BYTES = 1 << 18
_HEADING = re.compile(r"^== (\S+) (\S+) ?(\d?)$", re.MULTILINE)
_FRAMES = {
    "eu-stack": re.compile(
        r"^#\d+ +0x[0-9a-f]+ ?(?P<function>.*?) ?- (?P<binary>[/\[].*)"
        r"(?:\n +(?P<file>.*?):(?P<line>\d{1,9})(?::\d+)?$)?",
        re.MULTILINE,
    ),
    "gdb": re.compile(
        r"^#\d+ +(?:0x[0-9a-f]+ in )?(?P<function>.*?) \([^()]*\)"
        r"(?: from (?P<binary>.*)| at (?P<file>.*):(?P<line>\d{1,9}))?$",
        re.MULTILINE,
    ),
}
# C's names and Fortran's. Open MPI's MPI_Finalize leaves no frame but that of ompi_mpi_finalize.
_MPI_CALL = re.compile(r"(?:p|ompi_)?mpi_([a-z][a-z_]*?)(?:_f08(?:ts)?|_c)?_*", re.IGNORECASE)
_RETURN_AT_ONCE = ("wtime", "wtick", "comm_rank", "comm_size")
_MPI_LIBRARY = re.compile(r"/libmpi[^/]*$")
_OF_THE_SYSTEM = re.compile(r"/lib(?:c|m|pthread|stdc\+\+|gfortran)[.-]|^\[|(?:^|/)(?:sysdeps|nptl|csu)/")
_YAMA = " (kernel.yama.ptrace_scope is {})"

NativeFrame = tuple[str, int, str]  # the source file or else the binary, the line or 0, and the function


@dataclass(frozen=True)
class NativeStack:
    frames: tuple[NativeFrame, ...] = ()  # the innermost is last; none of those inside MPI
    waiting_in: str | None = None
    obstacle: str | None = None  # why there are no frames


def native_stack(record: Path, request: str | None) -> NativeStack | None:
    """Return the answer to `request`, or with None the latest, for the rank with this wrapper's record."""
    text = read_tail(record.with_suffix(".native.txt"), _TAIL_BYTES).decode(errors="replace")
    parts = _HEADING.split(text)[1:]
    answers = [parts[at : at + 4] for at in range(0, len(parts), 4) if request in (None, parts[at])]
    return parse_stack(*answers[-1][1:]) if answers else None


def parse_stack(tool: str, ptrace_scope: str, output: str) -> NativeStack:
    if tool == "unseen":
        return NativeStack(obstacle="no MPI program runs there that a debugger may look into")
    if tool not in _FRAMES:
        return NativeStack(obstacle="neither eu-stack nor gdb is on PATH there")
    found = list(_FRAMES[tool].finditer(output))
    if not found:
        is_denied = "ptrace" in output or "Operation not permitted" in output or "Permission denied" in output
        scope = _YAMA.format(ptrace_scope) if ptrace_scope not in ("", "0") else ""
        return NativeStack(obstacle=f"the system does not let {tool} attach{scope}" if is_denied else f"{tool} failed")
    frames, waiting_in = [], None
    for match in reversed(found):
        function, binary = match["function"].partition("@")[0] or "??", match["binary"] or ""
        call = _MPI_CALL.fullmatch(function)
        if call and (function.startswith(("MPI_", "PMPI_", "ompi_")) or _MPI_LIBRARY.search(binary)):
            waiting_in = None if call[1].lower() in _RETURN_AT_ONCE else f"MPI_{call[1].capitalize()}"
            break
        if _MPI_LIBRARY.search(binary):
            waiting_in = ANY_MPI_CALL  # unless a frame further in names it
        elif not (waiting_in or function == "_start" or any(map(_OF_THE_SYSTEM.search, (binary, match["file"] or "")))):
            frames.append((match["file"] or binary, int(match["line"] or 0), function))
    if not frames and not waiting_in:  # the unwinding stopped early, so it may have been in MPI or not
        return NativeStack(obstacle=f"{tool} could not follow its stack")
    return NativeStack(tuple(frames), waiting_in)
