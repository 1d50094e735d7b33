"""Writes the file that `-o` names atomically, and only over an earlier output of hpckit, known by its content."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from hpckit.model.errors import HpckitError
from hpckit.store.files import read_bytes
from hpckit.store.known_runs import make_state_directory, state_directory
from hpckit.store.sweep_directory import SweepDirectory, is_run

OutputKind = Literal["table", "report"]

REPORT_MARK = "<!-- written by hpckit report -->"
_START_BYTES = 2048
_FIRST_COLUMNS = (
    "run,attempt,rank,source,split,epoch,step,timestamp,loss",  # metrics
    "run,step,elapsed_s,samples,loss,global_samples_per_s",  # curve
    "run,attempt,rank,local_rank,node_rank,host,pid",  # ranks
    "run,site,state,nodes,world_size,verdict,job_id",  # runs
    "configuration,n,left_out",  # summary
)
_TYPESET = (".md", ".tex")  # such a table looks like any other, and is known only by its saved checksum
_JSON_KEY = re.compile(r'(?:^\[\{|, )"(\w+)": ')
# Never replaced, even when empty: a job may have just opened its log.
_LOG_OR_CODE = (".log", ".out", ".err", ".jsonl", ".py", ".sh", ".sbatch")
_RUN_MARKERS = ("run.json", "sweep.json")
_RUN_SUBDIRECTORIES = (".cache", "attempts", "code", "function", "variants")


class OutputFile:
    """A file that may be written. Create it before the work, so that an error comes at once.

    It may replace an empty file, or an earlier output of the kind `replaces` that is not among `inputs`.
    """

    def __init__(self, path: Path, replaces: OutputKind | None, inputs: Iterable[Path] = ()) -> None:
        self.path, self._replaces, self._inputs = path, replaces, list(inputs)
        self._target = Path(os.path.realpath(path))  # so that a link stays a link
        self._earlier = state = self._check()
        self.is_stream = state is not None and self._is_stream(state)

    def write(self, data: bytes | Iterable[bytes]) -> None:
        """Replace the file by rename, once all of `data` is there. A pipe, a device or a descriptor is written to."""
        pieces = [data] if isinstance(data, bytes) else data
        state = self._earlier
        try:
            if state and self._is_stream(state):
                descriptor = self._descriptor(state)
                with open(self.path if descriptor is None else os.dup(descriptor), "wb") as stream:
                    stream.writelines(pieces)
            else:
                _save_checksum(self._target, _replace(self._target, pieces, self._check))
        except BrokenPipeError:
            raise
        except OSError as error:
            kept = " It was left as it is." if state and not self.is_stream else ""
            raise HpckitError(
                f"cannot write {self.path}: {error.strerror}.{kept} Choose a writable location with free space."
            ) from error

    def _check(self) -> os.stat_result | None:
        """Raise unless the target may be written. Returns its stat result, or None if it is new."""
        try:
            state = self.path.stat()
        except (FileNotFoundError, NotADirectoryError):
            state = None
        if state and any(_is_same_file(state, each) for each in self._inputs):
            raise self._refusal("is one of the files to be read")
        if state and self._is_stream(state):
            return state
        if not self._target.parent.is_dir():
            directory = self._target.parent if self.path.is_symlink() else self.path.parent
            raise HpckitError(f"cannot write {self.path}: there is no directory {directory}. Create it first.")
        if _belongs_to_a_run(self._target):
            raise HpckitError(f"{self.path} is reserved for a run's own files. Name another with -o.")
        if state:
            self._check_replaceable(state)
        return state

    def _check_replaceable(self, state: os.stat_result) -> None:
        if not stat.S_ISREG(state.st_mode):
            raise self._refusal("is not a regular file")
        if state.st_size or self._target.suffix.lower() in _LOG_OR_CODE:
            if self._replaces is None:
                raise self._refusal("exists, and may hold your changes")
            if output_kind(self._target) != self._replaces:
                raise self._refusal(f"exists, and is not a {self._replaces} that hpckit wrote")
            if _was_edited(self._target):
                raise self._refusal("has been edited since hpckit wrote it")
        if not (state.st_mode & 0o222 and os.access(self._target, os.W_OK)):  # a rename would ignore the mode
            raise self._refusal("is read-only")

    def _refusal(self, why: str) -> HpckitError:
        return HpckitError(f"{self.path} {why}, so it was left as it is. Name another file with -o.")

    def _is_stream(self, state: os.stat_result) -> bool:
        return stat.S_ISFIFO(state.st_mode) or stat.S_ISCHR(state.st_mode) or self._descriptor(state) is not None

    def _descriptor(self, state: os.stat_result) -> int | None:
        """Find the open descriptor behind a path such as /dev/stdout. The shell may have opened it with `>>`."""
        named = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", os.path.abspath(self.path))
        if not named and not self.path.is_symlink():
            return None
        candidates = [int(named[1])] if named else [1, 2]
        return next((each for each in candidates if _is_same_file(state, each)), None)


def output_kind(path: str | os.PathLike[str]) -> OutputKind | None:
    """Recognise a file that `collect` or `report` wrote. Returns None for any other, or if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            start = file.read(_START_BYTES).decode("latin-1")
    except OSError:
        return None
    if start == "[]\n" or _columns(path, start).startswith(_FIRST_COLUMNS):
        return "table"
    if os.fspath(path).lower().endswith(_TYPESET) and read_bytes(_checksum_file(Path(os.path.realpath(path)))):
        return "table"
    return "report" if start.lstrip().startswith("<") and REPORT_MARK in start else None


def _columns(path: str | os.PathLike[str], start: str) -> str:
    """Read the first column names of a CSV, JSON or Parquet table, joined with commas."""
    if start.startswith("[{"):
        return ",".join(_JSON_KEY.findall(start))
    if not start.startswith("PAR1"):
        return start
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with open(path, "rb") as file:
            return ",".join(pq.read_schema(file).names)
    except (OSError, pa.ArrowException):
        return ""


def _checksum_file(target: Path) -> Path:
    return state_directory() / "outputs" / hashlib.sha256(os.fsencode(target)).hexdigest()


def _save_checksum(target: Path, checksum: str) -> None:
    with contextlib.suppress(OSError):  # without it, a table is known by its columns alone
        make_state_directory()
        _checksum_file(target).parent.mkdir(exist_ok=True)
        _checksum_file(target).write_text(checksum)


def _was_edited(target: Path) -> bool:
    saved = read_bytes(_checksum_file(target)).decode()
    if not saved:
        return False
    checksum = hashlib.sha256()
    with target.open("rb") as file:
        while block := file.read(1 << 20):
            checksum.update(block)
    return saved != checksum.hexdigest()


def _is_same_file(state: os.stat_result, other: Path | int) -> bool:
    try:
        return os.path.samestat(state, os.stat(other))
    except OSError:
        return False


def _belongs_to_a_run(target: Path) -> bool:
    """Say whether a run has or may get a file of this name, or the name would make its directory look like a run."""
    for directory in filter(is_run, target.parents):
        layout = SweepDirectory(directory)  # which has all the names of a plain run too
        own = [
            *layout.named_files(),
            *layout.helpers(),
            *(directory / name for name in ("outcome.json", *_RUN_SUBDIRECTORIES)),
        ]
        # Other tools write a run.json too.
        is_ours = layout.plan_file.exists() or layout.index_file.exists() or layout.attempts()
        if is_ours and any(map(target.is_relative_to, own)):
            return True
    return target.name in _RUN_MARKERS


def _replace(target: Path, pieces: Iterable[bytes], check: Callable[[], os.stat_result | None]) -> str:
    """Write a file, and return its checksum. `check` is asked last, since making the pieces may take minutes."""
    temporary, checksum = target.with_name(f".hpckit-{os.urandom(6).hex()}"), hashlib.sha256()
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if os.path.lexists(target) else 0o666)
    try:
        with open(descriptor, "wb") as file:
            for piece in pieces:
                file.write(piece)
                checksum.update(piece)
            file.flush()
            if earlier := check():
                _copy_access(descriptor, earlier)
            os.fsync(descriptor)  # NFS and Lustre may report a full disk only now
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    return checksum.hexdigest()


def _copy_access(descriptor: int, earlier: os.stat_result) -> None:
    """Give the new file the owner, group and mode of the earlier one, as far as this user may."""
    for owner, group in ((-1, earlier.st_gid), (earlier.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    same_group = os.fstat(descriptor).st_gid == earlier.st_gid
    with contextlib.suppress(PermissionError):  # a file system without modes
        os.fchmod(descriptor, earlier.st_mode & (0o777 if same_group else 0o707))
