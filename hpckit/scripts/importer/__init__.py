"""Makes a job file from a script. Each line ends up in the job, or in a comment that says why it does not."""

import re

from hpckit.model.documents import Document
from hpckit.model.errors import HpckitError, warn
from hpckit.model.finding import Finding
from hpckit.model.job import validate_job
from hpckit.model.limits import MAX_DOCUMENT_BYTES
from hpckit.scripts.importer.draft import JobDraft, ShellWriter
from hpckit.scripts.importer.program import add_program, main_command
from hpckit.scripts.importer.resources import add_resources
from hpckit.scripts.importer.setup import add_setup
from hpckit.scripts.importer.surroundings import split_at_launch
from hpckit.scripts.importer.teardown import add_teardown
from hpckit.scripts.script import Script


def job_file(script: Script, findings: list[Finding]) -> str:
    """Return the text of a job file for the script, with lint's findings as comments."""
    command = main_command(script, findings)
    draft = JobDraft(command.origin.line, ShellWriter())
    for finding in findings:
        draft.flag(finding.evidence[0].line, f"`hpckit lint` finds {finding.id}: {finding.message}")
    add_resources(draft, script, command)
    add_program(draft, script, command)
    surroundings = split_at_launch(draft, script, command)
    add_teardown(draft, script, command, surroundings)
    add_setup(draft, script, command, surroundings)
    draft.escape_braces()
    for number, line in enumerate(script.lines, 1):
        if "\ufffd" in re.sub(r"(^|\s)#(?!SBATCH).*", "", line):
            draft.flag(number, "this line is not UTF-8, and \ufffd stands for what could not be read")
    text = draft.to_text(script.name)
    try:
        if len(text.encode()) > MAX_DOCUMENT_BYTES:
            raise HpckitError(
                f"it is over {MAX_DOCUMENT_BYTES >> 20} MB. Move most of it to a file that `setup` sources."
            )
        validate_job(Document(draft.to_data()))
    except HpckitError as error:
        draft.flag(None, f"hpckit refuses this file until you correct it: {error}")
        text = draft.to_text(script.name)
    if draft.flagged:
        warn(f"not all of {script.name} could be converted exactly. Read the job file's CHECK comments.")
    return text
