"""The list of what goes into an archive, and the writing of it as a tar or zip file."""

import contextlib
import os
import stat
import tarfile
import tempfile
import time
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from hpckit.model.errors import HpckitError
from hpckit.store.output_file import OutputFile

_TAR_MODES = {".tar": "w", ".gz": "w:gz", ".tgz": "w:gz", ".xz": "w:xz", ".bz2": "w:bz2"}
_UNSUPPORTED = (".zst", ".7z", ".rar", ".lz4", ".lz")


@dataclass
class Contents:
    """Members by their names in the archive, which are relative paths."""

    files: dict[Path, Path] = field(default_factory=dict)  # each with the file to read
    data: set[Path] = field(default_factory=set)  # those that must keep every byte: inputs and checkpoints
    links: dict[Path, Path] = field(default_factory=dict)  # each with the original link
    directories: set[Path] = field(default_factory=set)  # wanted even if they are empty
    left_out: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))  # by the reason
    remarks: list[str] = field(default_factory=list)

    def leave_out(self, reason: str, what: Path | str) -> None:
        self.left_out[reason][str(what)] = None

    def all_directories(self) -> set[Path]:
        innermost = {*self.directories, *(name.parent for name in self.files)}
        return {each for directory in innermost for each in (directory, *directory.parents)} - {Path()}


@contextlib.contextmanager
def new_archive_file(output: Path) -> Iterator[BinaryIO]:
    """Open a private file that gets its name once it is complete. It never replaces another."""
    if output.suffix.lower() in _UNSUPPORTED:
        raise HpckitError(f"cannot write a {output.suffix} file. End the name in .tar.gz, .tar.xz, .tar or .zip.")
    exists = HpckitError(f"{output} exists, so it was left as it is. Name another file with -o.")
    if os.path.lexists(output):
        raise exists
    OutputFile(output, replaces=None)  # which refuses a missing directory, and the names of a run's own files
    try:
        with tempfile.NamedTemporaryFile(dir=output.parent, prefix=".hpckit-", delete=False) as file:
            temporary = Path(file.name)
        try:
            with temporary.open("wb") as archive:
                yield archive
                archive.flush()
                os.fsync(archive.fileno())  # NFS and Lustre may report a full disk only now
            output.touch(exist_ok=False)
            temporary.replace(output)
        finally:
            temporary.unlink(missing_ok=True)
    except FileExistsError:
        raise exists from None
    except OSError as error:
        raise HpckitError(f"{output} was not written: {error}.") from error


def write_archive(file: BinaryIO, output: Path, contents: Contents, links: dict[Path, str]) -> None:
    """Write the format that `output` is named for, or else a tar file with gzip. `links` have their targets."""
    suffix = output.suffix.lower()
    if suffix == ".zip":
        _write_zip(file, contents, links)
        return
    mode: Any = _TAR_MODES.get(suffix, "w:gz")
    level: dict[str, Any] = {"compresslevel": 3} if mode == "w:gz" else {}  # weights hardly compress
    with tarfile.open(fileobj=file, mode=mode, **level) as archive:
        for member in _tar_members(contents, links):
            if member.isfile():
                with contents.files[Path(member.name)].open("rb") as source:
                    archive.addfile(member, source)
            else:
                archive.addfile(member)


def _tar_members(contents: Contents, links: dict[Path, str]) -> Iterator[tarfile.TarInfo]:
    """Describe the members, with no owner's name. They are private to whoever unpacks them, as a run is."""
    now = int(time.time())
    for name in (*sorted(contents.all_directories()), *contents.files, *links):
        member = tarfile.TarInfo(str(name))
        member.type, member.mode, member.mtime = tarfile.DIRTYPE, 0o700, now
        if name in contents.files:
            state = contents.files[name].stat()
            member.type, member.size, member.mtime = tarfile.REGTYPE, state.st_size, int(state.st_mtime)
            member.mode = 0o600 | state.st_mode & stat.S_IXUSR
        elif name in links:
            member.type, member.linkname = tarfile.SYMTYPE, links[name]
        yield member


def _write_zip(file: BinaryIO, contents: Contents, links: dict[Path, str]) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3, strict_timestamps=False) as archive:
        special = [(f"{name}/", stat.S_IFDIR, "") for name in sorted(contents.all_directories())]
        for text, kind, target in [*special, *((str(name), stat.S_IFLNK, target) for name, target in links.items())]:
            member = zipfile.ZipInfo(text)
            member.external_attr = (kind | 0o700) << 16
            archive.writestr(member, target)
        for name, source in contents.files.items():
            archive.write(source, name)
