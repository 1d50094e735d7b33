"""Checks that the job's inputs were there, and were the same data in each attempt and in the run that it repeats."""

from collections.abc import Iterator

from hpckit.model.finding import Finding
from hpckit.records.inputs import Input, inputs_by_attempt, read_expected_inputs
from hpckit.tables.run_data import RunData

ID = "inputs"


def check(data: RunData) -> list[Finding]:
    assert data.records
    directory = data.records.directory
    attempts = inputs_by_attempt(directory)
    if not attempts:
        return []
    latest = attempts[max(attempts)]
    problems = [*_missing(latest), *_not_as_expected(latest, read_expected_inputs(directory)), *_changed(attempts)]
    if problems:
        return problems[:1]
    if unread := [each for each in latest if not each.content]:
        message = f"{unread[0].path} has no fingerprint, so it cannot be told from other data"
        return [Finding(ID, "unknown", message, fix="see that the job can read all of it, and list it in two minutes")]
    return []


def _missing(inputs: list[Input]) -> Iterator[Finding]:
    for each in inputs:
        if each.kind == "missing":
            fix = "see that the earlier stage writes it there, and that the compute nodes can see it"
            yield Finding(ID, "warn", f"the input {each.path} was missing when the job started", fix=fix)


def _not_as_expected(inputs: list[Input], expected: dict[int, Input]) -> Iterator[Finding]:
    for number, first in expected.items():
        if (each := inputs[number]).same_data(first) is False:
            message = f"{each.path} is not the data of the run that this one repeats: {each.difference(first)}"
            yield Finding(ID, "warn", message, fix="if that was meant, repeat the run with --current-inputs")


def _changed(attempts: dict[int, list[Input]]) -> Iterator[Finding]:
    first, *later = attempts
    for number in later:
        for before, each in zip(attempts[first], attempts[number], strict=True):
            if each.same_data(before) is False:
                message = f"{each.path} changed between attempts {first} and {number}: {each.difference(before)}"
                yield Finding(ID, "warn", message, fix="keep what the job writes, such as caches, out of its inputs")
