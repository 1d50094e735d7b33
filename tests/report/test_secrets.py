"""No secret is in what is made to be passed on: findings, displays, reports, comparisons and tables."""

import io
from pathlib import Path

import pandas as pd
import pytest
from made_up import MadeUpRun, probed
from tokens import AWS_SECRET, HEX, HUGGING_FACE, OTHER_HEX, made_up

import hpckit

FALLING = [2 * 0.97**step + 0.1 for step in range(30)]
WAYS_TO_GIVE = {
    "env": {"env": {"OPENAI_KEY": HEX}},
    "setup": {"setup": [f"wandb login {HEX}"]},
    "command": {"command": f"python train.py --api-key {HEX}"},
    "params": {"params": {"api_key": HEX}},
    "placeholder": {"params": {"k": HEX}, "command": "python train.py --token {{ k }}"},
    "variable": {"env": {"HF_TOKEN": "$MINE"}},
}


def crash(said):
    return f'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\nValueError: {said}\n'


def crashed(name, log, **keys):
    return MadeUpRun(name, **keys).all_ranks(probed(FALLING), exit_code=1, log=log).end(1)


def assert_without(texts, *secrets):
    pieces = [secret[start : start + 10] for secret in secrets for start in range(0, len(secret) - 9, 5)]
    assert [(index, piece) for index, text in enumerate(texts) for piece in pieces if piece in text] == []


def all_findings(cli, run):
    printed = [cli("check", run.path, *more).output for more in ((), ["--json"])]
    return [*printed, repr(run.check().findings), run.check()._repr_html_(), *run._repr_mimebundle_().values()]


@pytest.mark.slow
@pytest.mark.parametrize("keys", WAYS_TO_GIVE.values(), ids=WAYS_TO_GIVE)
def test_what_a_job_was_given_is_hidden_where_it_printed_it_bare(cli, monkeypatch, keys):
    if "MINE" in str(keys):
        monkeypatch.setenv("MINE", HEX)
    run = crashed("run", crash(f"{HEX} was refused at commit {OTHER_HEX}"), **keys)
    assert_without([*all_findings(cli, run), cli("collect", "run", "--table", "runs").output], HEX)
    assert f"[hidden] was refused at commit {OTHER_HEX}" in run.check().findings[0].message
    assert HEX in cli("logs", "run").stdout


def test_an_inherited_secret_is_hidden(cli, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", HEX)
    Path("job.out").write_text(crash(HEX))
    assert_without([*all_findings(cli, crashed("run", crash(HEX))), cli("check", "job.out").output], HEX)


def test_existing_logs(cli):
    Path("job.out").write_text(f"+ export WANDB_API_KEY={HEX}\n" + "line\n" * 50 + crash(f"{HEX} {HUGGING_FACE}"))
    assert_without(all_findings(cli, hpckit.load("job.out")), HEX, HUGGING_FACE)


@pytest.mark.slow
def test_the_report_with_lines_that_are_cut_short(cli):
    log = f"{'x ' * 240}{HUGGING_FACE}\n{'x ' * 240}{HEX}\n" + crash("x " * 85 + HEX)
    for name, key in (("a", HEX), ("b", OTHER_HEX)):
        given = {"setup": ["wandb login {{ k }}"], "env": {"AWS_SECRET_ACCESS_KEY": AWS_SECRET}}
        crashed(name, log.replace(HEX, key), params={"k": key, "note": f"{name} {HUGGING_FACE}"}, **given)
    page = cli("report", "a", "b").stdout
    assert "wandb login [hidden]" in page
    figure = hpckit.plot(["a", "b"], "loss")
    labels = [text.get_text() for text in figure.get_legend().get_texts()]
    assert labels == ["note=a [hidden]", "note=b [hidden]"]
    assert_without([page], HEX, OTHER_HEX, HUGGING_FACE, AWS_SECRET)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (lambda key: {"params": {"api_key": key}}, "api_key is [hidden] in A, [hidden] in B"),
        (lambda key: {"params": {"password": key[:5]}}, "password is [hidden] in A, [hidden] in B"),
        (lambda key: {"params": {"k": key}, "setup": ["wandb login {{ k }}"]}, "k is [hidden] in A, [hidden] in B"),
        (lambda key: {"command": f"wandb login {key} && python x.py"}, "the commands differ in a secret"),
        (lambda key: {"command": f"python x.py --password 'my own {key}'"}, "the commands differ in a secret"),
    ],
    ids=["parameter", "short password", "placeholder", "command", "quoted in the command"],
)
def test_compare_says_that_a_secret_differs_and_no_more(cli, keys, said):
    for name, key in (("a", HEX), ("b", OTHER_HEX)):
        MadeUpRun(name, **keys(key)).all_ranks(probed(FALLING)).end()
    comparison = hpckit.compare("a", "b")
    assert [each.message for each in comparison.findings if each.id == "parameters"] == [said]
    assert_without([cli("compare", "a", "b", "--json").output, str(comparison._repr_mimebundle_())], HEX, OTHER_HEX)


@pytest.mark.parametrize(("form", "read"), [("csv", pd.read_csv), ("json", pd.read_json), ("parquet", pd.read_parquet)])
def test_tables(cli, form, read):
    params = {"password": "12345678", "data": f"https://me:{made_up(9)}@example.org", "note": HUGGING_FACE, "lr": 0.5}
    MadeUpRun(params=params).all_ranks().end()
    table = read(io.BytesIO(cli("collect", "run", "--table", "runs", "--format", form).stdout_bytes))
    shown = ["[hidden]", "https://me:[hidden]@example.org", "[hidden]", 0.5]
    assert [table[f"params.{name}"][0] for name in params] == shown


def test_lint(cli):
    lines = ["#!/bin/bash", f"export WANDB_API_KEY={HEX}", f"#SBATCH --comment={HEX}", "python train.py"]
    Path("job.sbatch").write_text("\n".join(lines) + "\n")
    printed = [cli("lint", "job.sbatch", *more).output for more in ((), ["--json"])]
    assert all("--comment=[hidden]" in text for text in printed)
    assert_without(printed, HEX)
