"""The probe's events are validated where they are read."""

import json
from dataclasses import fields
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from made_up import MadeUpRun, finding, probed
from recordings import RECORDINGS

from hpckit.records import events as ev
from hpckit.records.event_files import EventFiles

SAMPLE = {"digest": 1, "sketch": [1.0], "shapes": 1, "complete": True, "sharded": False}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(sorted(SAMPLE)), inner, max_size=3),
    max_leaves=5,
)


def read(*lines):
    Path("events.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return EventFiles().read(Path("events.jsonl"))


def test_every_field_that_the_probe_writes_is_in_its_model():
    lines = {line for file in RECORDINGS.rglob("*.events.jsonl") for line in file.read_text().splitlines()}
    assert lines
    for record in map(json.loads, lines):
        known = {field.name for field in fields(ev.EVENT_TYPES[record["event"]])}
        assert record.keys() - {"event"} <= known


def test_an_event_becomes_its_model():
    events, is_intact = read({"event": "weights", "time": 5, "step": 2, "optimizer": SAMPLE})
    assert events == [ev.Weights(time=5, step=2, optimizer=ev.Fingerprint(**SAMPLE))]
    assert is_intact


@pytest.mark.parametrize(
    "line",
    [
        {"event": "weights"},
        {"event": "weights", "step": "2"},
        {"event": "weights", "step": True},
        {"event": "weights", "step": -1},
        {"event": "weights", "step": 1, "models": [SAMPLE]},
        {"event": "exit", "time": float("nan")},
        {"event": ["exit"]},
        [],
    ],
    ids=str,
)
def test_an_invalid_line_is_skipped_and_counts_as_damage(line):
    assert read(line, {"event": "exit"}) == ([ev.Exit()], False)


def test_events_and_fields_of_a_later_release_are_no_damage():
    assert read({"event": "of_a_later_release"}, {"event": "exit", "more": 1}) == ([ev.Exit()], True)


def test_a_path_with_stray_bytes_is_still_text():
    assert read({"event": "exception", "traceback": "caf\udce9"}) == (
        [ev.UncaughtException(traceback="caf\udce9")],
        True,
    )


def test_weights_without_their_optional_fields_lose_no_finding():
    events = [{"event": "weights", "step": step, "optimizer": SAMPLE} for step in (0, 16)]
    run = MadeUpRun().all_ranks(probed([1.0] * 16), events=events).end()
    assert finding(run, "frozen-weights").status == "unknown"
    assert finding(run, "world-size").status == "pass"


@settings(
    max_examples=150, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.data())
def test_any_line_is_read_as_its_model_or_as_damage(data):
    name = data.draw(st.sampled_from(sorted(ev.EVENT_TYPES)))
    keys = st.sampled_from([field.name for field in fields(ev.EVENT_TYPES[name])])
    events, is_intact = read({"event": name, **data.draw(st.dictionaries(keys, JSON, max_size=3))})
    assert [type(event) for event in events] == ([ev.EVENT_TYPES[name]] if is_intact else [])
