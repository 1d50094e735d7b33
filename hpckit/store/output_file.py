"""Writes the file that `-o` names: whole or not at all, and never over an input or over anyone else's file."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from hpckit.model.errors import HpckitError
from hpckit.store.files import read_bytes
from hpckit.store.known_runs import make_state_folder, state_folder
from hpckit.store.output_kinds import OutputKind, output_kind
from hpckit.store.sweep_directory import SweepDirectory, is_run

# Even when empty, such a file has a meaning: a job may have just opened its log.
_LOG_OR_CODE = (".log", ".out", ".err", ".jsonl", ".py", ".sh", ".sbatch")
_RUN_MARKERS = ("run.json", "sweep.json")
_RUN_FOLDERS = ("attempts", "code", "function", "variants")


class OutputFile:
    """A checked target. Make it before the work, so that a refusal comes at once."""

    def __init__(self, path: Path, replaces: OutputKind | None, inputs: Iterable[Path] = ()) -> None:
        """It may replace an empty file, or an earlier output of the kind `replaces`, unless that is among `inputs`."""
        self.path, self._replaces, self._inputs = path, replaces, list(inputs)
        self._target = Path(os.path.realpath(path))  # so that a link stays a link
        state = self._check()
        self.is_stream = state is not None and self._is_stream(state)

    def write(self, data: bytes) -> None:
        """Replace the file by rename. A pipe, a device or an open descriptor is written to as it is."""
        state = self._check()  # again, since the work may have taken minutes
        try:
            if state and self._is_stream(state):
                descriptor = self._descriptor(state)
                with open(self.path if descriptor is None else os.dup(descriptor), "wb") as stream:
                    stream.write(data)
            else:
                _replace(self._target, data, state)
                _note_checksum(self._target, data)
        except BrokenPipeError:
            raise
        except OSError as error:
            kept = " It was left as it is." * bool(state and not self.is_stream)
            raise HpckitError(
                f"cannot write {self.path}: {error.strerror}.{kept} Name a place with room that you may write to."
            ) from error

    def _check(self) -> os.stat_result | None:
        """Raise unless the target may be written. Returns its state, or None if it is new."""
        try:
            state = self.path.stat()
        except (FileNotFoundError, NotADirectoryError):
            state = None
        if state and any(_is_same_file(state, each) for each in self._inputs):
            raise self._refusal("is one of the files to be read")
        if state and self._is_stream(state):
            return state
        if not self._target.parent.is_dir():
            folder = self._target.parent if self.path.is_symlink() else self.path.parent
            raise HpckitError(f"cannot write {self.path}: there is no folder {folder}. Make it first.")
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
        if not (state.st_mode & 0o222 and os.access(self._target, os.W_OK)):  # a rename would not ask
            raise self._refusal("is read-only")

    def _refusal(self, why: str) -> HpckitError:
        return HpckitError(f"{self.path} {why}, so it was left as it is. Name another file with -o.")

    def _is_stream(self, state: os.stat_result) -> bool:
        return stat.S_ISFIFO(state.st_mode) or stat.S_ISCHR(state.st_mode) or self._descriptor(state) is not None

    def _descriptor(self, state: os.stat_result) -> int | None:
        """The open descriptor that the path stands for. The shell may have opened a file there, perhaps with `>>`."""
        named = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", os.path.abspath(self.path))
        candidates = [int(named[1])] if named else [1, 2] if self.path.is_symlink() else []
        return next((each for each in candidates if _is_same_file(state, each)), None)


def _checksum_file(target: Path) -> Path:
    return state_folder() / "outputs" / hashlib.sha256(os.fsencode(target)).hexdigest()


def _note_checksum(target: Path, data: bytes) -> None:
    with contextlib.suppress(OSError):  # without it, a table is known by its columns alone
        make_state_folder()
        _checksum_file(target).parent.mkdir(exist_ok=True)
        _checksum_file(target).write_text(hashlib.sha256(data).hexdigest())


def _was_edited(target: Path) -> bool:
    noted = read_bytes(_checksum_file(target)).decode()
    return bool(noted) and noted != hashlib.sha256(target.read_bytes()).hexdigest()


def _is_same_file(state: os.stat_result, other: Path | int) -> bool:
    try:
        return os.path.samestat(state, os.stat(other))
    except OSError:
        return False


def _belongs_to_a_run(target: Path) -> bool:
    """Whether a run has, or may later have, a file of this name; or the name would make its folder a run."""
    for folder in filter(is_run, target.parents):
        layout = SweepDirectory(folder)  # which has all the names of a plain run too
        own = [value for value in vars(layout).values() if isinstance(value, Path) and value != folder]
        own += [*layout.helpers(), *(folder / name for name in ("outcome.json", *_RUN_FOLDERS))]
        # Other tools write a run.json too.
        if (layout.plan_file.exists() or layout.index_file.exists() or layout.attempts()) and any(
            map(target.is_relative_to, own)
        ):
            return True
    return target.name in _RUN_MARKERS


def _replace(target: Path, data: bytes, earlier: os.stat_result | None) -> None:
    temporary = target.with_name(f".hpckit-{os.urandom(6).hex()}")
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if earlier else 0o666)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if earlier:
                _copy_access(descriptor, earlier)
            os.fsync(descriptor)  # NFS and Lustre may report a full disk only now
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_access(descriptor: int, earlier: os.stat_result) -> None:
    """Give the new file the owner, group and mode of the earlier one, as far as this user may."""
    for owner, group in ((-1, earlier.st_gid), (earlier.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    same_group = os.fstat(descriptor).st_gid == earlier.st_gid
    with contextlib.suppress(PermissionError):  # a file system without modes
        os.fchmod(descriptor, earlier.st_mode & (0o777 if same_group else 0o707))
