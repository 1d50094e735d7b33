"""Packs a run into one archive, to hand it over."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hpckit.api.run_handles import open_directory
from hpckit.launch.code.sources import checksum
from hpckit.launch.pack.archive import Contents, new_archive_file, write_archive
from hpckit.launch.pack.secrets import remove_secrets
from hpckit.launch.pack.stages import Selection, Stage, find_stages, name_under
from hpckit.model.activity import working
from hpckit.model.errors import HpckitError
from hpckit.model.secrets import hide_secrets
from hpckit.model.text import counted, printable, valid_text
from hpckit.store.files import Record, parse_record, read_bytes, size_and_checksum
from hpckit.store.lookup import as_reference_list, find_run
from hpckit.store.packed import NOTES_FILE, OUTSIDE, PACK_FILE, SOURCE
from hpckit.store.records import FORMAT_VERSION
from hpckit.store.run_secrets import run_secrets
from hpckit.store.sweep_directory import Point

_MAX_SHOWN, _MAX_NOTED = 5, 1000


@working("packing")
def pack(
    run: str | os.PathLike[str] | None,
    output: str | os.PathLike[str],
    *,
    inputs: bool = False,
    checkpoints: bool = False,
) -> str:
    """Write one archive of a run or a sweep: its records, logs and code, and those of its earlier stages.

    Secrets are hidden, and no link in it leads outside. Unpacked anywhere, the run can be read, repeated and compared.

    Args:
        run: A run, a sweep or one point. None is the latest run.
        output: A new file. Its name chooses the format: `.tar.gz`, `.tar.xz`, `.tar` or `.zip`.
        inputs: Add the data that the jobs list under `inputs`.
        checkpoints: Add the checkpoints, and other large results.

    Returns:
        A few lines on what is in the archive and what was left out. Its `PACKED.txt` has them in full.

    Raises:
        HpckitError: The file exists or cannot be written, or the run has not started.
    """
    path = Path(os.path.expanduser(output))
    directory = find_run(next(iter(as_reference_list(run)), None))
    if isinstance(directory, Point) and not directory.attempts():
        raise HpckitError(f"{directory.short_path} has not started, so it has no records. Pack its sweep.")
    contents = Contents()
    with new_archive_file(path) as file, tempfile.TemporaryDirectory(prefix="hpckit-pack-") as temporary:
        scratch, stages = Path(temporary), find_stages(directory, contents)
        _note_states(stages, contents)
        selection = Selection(stages, contents, inputs, checkpoints)
        with working("choosing the files"):
            selection.fill(scratch)
        given = {secret for stage in stages for each in (stage.run, *stage.runs) for secret in run_secrets(each)}
        edited, known = remove_secrets(contents, selection.records, given, scratch)
        links = _links_inside(contents, selection.names)
        for stage in stages:
            for name, record in _new_records(stage, selection, contents, edited).items():
                _add_text(contents, name, json.dumps(record) + "\n", scratch)
        notes = _notes(stages, selection, contents, edited, _MAX_NOTED)
        _add_text(contents, stages[0].name / NOTES_FILE, hide_secrets(notes + _instructions(stages[0]), known), scratch)
        with working("writing the archive"):
            write_archive(file, path, contents, links)
    return hide_secrets(_notes(stages, selection, contents, edited, _MAX_SHOWN), known)


def _note_states(stages: Sequence[Stage], contents: Contents) -> None:
    """Ask the scheduler once more. That stores its last word in each run, for machines that cannot ask."""
    for stage in stages:
        handle = open_directory(stage.run)
        handle.refresh()
        if not handle.status.ended:
            contents.remarks.append(f"{stage.run.name} is still {handle.state}, so its records are not complete.")


def _links_inside(contents: Contents, names: dict[Path, Path]) -> dict[Path, str]:
    """Give each link a relative target if that is in the archive, and leave out the others."""
    present, links = {*contents.files, *contents.all_directories()}, {}
    real_names = {Path(os.path.realpath(path)): name for path, name in names.items()}
    for name, link in contents.links.items():
        target = name_under(real_names, Path(os.path.realpath(link)))
        if target in present and name not in present and name.parent in present:
            links[name] = os.path.relpath(target, name.parent)
        elif link.name != "function":
            contents.leave_out("links to what is not in the archive", link)
    return links


def _new_records(stage: Stage, selection: Selection, contents: Contents, edited: Sequence[Path]) -> dict[Path, Record]:
    """Make a stage's pack.json, and correct the sizes by which its edited files would look truncated."""
    places = {str(old): os.path.relpath(new, stage.name) for old, new in (selection.places | stage.places).items()}
    checksums = dict(stage.packed.edited)
    for source in stage.sources:
        top = stage.places[source.root]
        inside = (name for name in edited if name.is_relative_to(top))
        checksums |= {str(source.root / name.relative_to(top)): checksum(contents.files[name]) or "" for name in inside}
    sources = [str(source.root) for source in stage.sources]
    records: dict[Path, Record] = {
        stage.name / PACK_FILE: {"format": FORMAT_VERSION, "places": places, "sources": sources, "edited": checksums}
    }
    for manifest in (stage.name / "run.json", stage.name / "sweep.json"):
        record = parse_record(read_bytes(contents.files[manifest])) if manifest in contents.files else None
        if record and isinstance(written := record.get("written"), dict):
            for name in [name for name in written if stage.name / name in edited]:
                # One that was truncated before stays so.
                if stage.run.whole.is_whole(stage.run.whole.path / name):
                    written[name] = size_and_checksum(contents.files[stage.name / name])
                    records[manifest] = record
    return records


def _add_text(contents: Contents, name: Path, text: str, scratch: Path) -> None:
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
        file.write(os.fsencode(text))
    contents.files[name] = Path(file.name)


def _notes(stages: Sequence[Stage], selection: Selection, contents: Contents, edited: Sequence[Path], most: int) -> str:
    def listed(heading: str, items: Sequence[object]) -> list[str]:
        more = [f"and {len(items) - most:,} more"] if len(items) > most else []
        return (
            [f"{heading}:", *(f"  {printable(valid_text(str(each)))}" for each in [*items[:most], *more])]
            if items
            else []
        )

    code = [name for name in edited if name.parts[1].startswith((SOURCE, "code"))]
    lines = [f"Packed {stages[0].run.name} in {stages[0].name}/: {counted(len(contents.files), 'file')}."]
    lines += listed("Earlier stages", [stage.name for stage in stages[1:]])
    lines += listed("Code", list(dict.fromkeys(name for stage in stages for name in _code_of(stage))))
    outside = (f"{old} as {name}" for old, name in selection.places.items() if name.parts[1:2] == (OUTSIDE,))
    lines += listed("Data from elsewhere", list(outside))
    for reason, items in contents.left_out.items():
        lines += listed(f"Left out {reason}", list(items))
    lines += listed("Secrets are hidden in", list(dict.fromkeys([*code, *edited])))
    return "\n".join([*lines, *map(printable, contents.remarks[:most])]) + "\n"


def _code_of(stage: Stage) -> list[Path]:
    return [stage.name / "code"] if stage.has_snapshot else [stage.places[source.root] for source in stage.sources]


def _instructions(stage: Stage) -> str:
    return (
        "\nThis is a run of hpckit. From the directory above this one:\n"
        f"  hpckit check {stage.name}\n"
        f"  hpckit run {stage.name} --run-dir again\n"
        f"  hpckit compare {stage.name} again\n"
    )
