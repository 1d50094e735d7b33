"""`hpckit lint` as a command, on the labelled scripts, the manual's examples and hpckit's own scripts."""

import csv
import itertools
import json
import re
import warnings
from pathlib import Path

import pytest
from harness import CENTRES, ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

import hpckit
from hpckit.api import scripts
from hpckit.model.errors import HpckitError
from hpckit.scripts.importer import job_file
from hpckit.scripts.lint import lint_script
from hpckit.scripts.rules import RULE_IDS
from hpckit.scripts.rules.site import Sites
from hpckit.scripts.script import Script

CASES = ROOT / "tests" / "data" / "scripts"
LABELS = {
    row["file"]: row["expected"]
    for row in csv.DictReader((CASES / "expected.tsv").read_text().splitlines(), delimiter="\t")
}
EXAMPLE = r"### `([\w-]+)`.*?# wrong\n(.*?)\n# right\n(.*?)```"
EXAMPLES = {rule: pair for rule, *pair in re.findall(EXAMPLE, (ROOT / "docs" / "lint.md").read_text(), re.DOTALL)}


@pytest.fixture
def lint(cli):
    def run(text, *options):
        Path("job.sh").write_bytes((text if re.match("#?!", text) else f"#!/bin/bash\n{text}").encode())
        findings = json.loads(cli("lint", "--json", "job.sh", *options).stdout)["findings"]
        return [(each["id"], each["status"], each["evidence"][0]["line"]) for each in findings if each["evidence"]]

    return run


@pytest.mark.parametrize("name", LABELS)
def test_labelled_scripts(lint, cli, name):
    report = json.loads(cli("lint", "--json", CASES / name).stdout)
    assert [each["id"] for each in report["findings"]] == [LABELS[name].replace("none", "lint")]
    assert (report["verdict"] == "pass") == (LABELS[name] == "none")


@pytest.mark.parametrize("rule", RULE_IDS)
def test_the_manuals_examples(lint, rule):
    wrong, right = EXAMPLES[rule]
    options = ("--site", "lumi") if rule.startswith("site-") else ()
    assert [found[0] for found in lint(wrong.replace("^M", "\r"), *options)] == [rule]
    assert lint(right, *options) == []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::hpckit.model.errors.HpckitWarning")
def test_rendered_scripts_are_clean():
    jobs = [(site, {"nodes": 2}) for site in (*CENTRES, "local")]
    jobs += [("delta", {"nodes": 2, "container": "a.sif", "hang_after": "5m"}), ("leonardo", {"gpus_per_rank": 0})]
    profiles = {site.name: site for site in scripts._all_sites()}
    for (site, keys), launcher in itertools.product(jobs, ("srun", "torchrun", "mpiexec", "per-node")):
        text = hpckit.render(args=["python", "train.py"], site=site, launcher=launcher, account="project_1", **keys)
        script = Script("job.sbatch", text.encode())
        for chosen in (None, profiles[site]):
            assert lint_script(script, Sites(chosen, lambda: list(profiles.values()))) == [], text


def test_a_finding_has_place_text_and_fix(cli):
    result = cli("lint", CASES / "17-mem-64.sbatch", CASES / "21-correct-c10d.sbatch")
    assert (result.exit_code, result.stderr) == (1, "")
    assert result.stdout.splitlines() == [
        f"{CASES}/17-mem-64.sbatch:6: fail mem-without-unit: --mem=64 is 64 megabytes",
        "      6 | #SBATCH --mem=64",
        "    fix: write 64G; or 64M, if that is meant",
        "verdict: fail",
    ]


@pytest.mark.parametrize(("name", "plain", "strict"), [("15-gpu-partition-only", 0, 1), ("21-correct-c10d", 0, 0)])
def test_only_strict_stops_at_a_warning(cli, name, plain, strict):
    path = CASES / f"{name}.sbatch"
    assert cli("lint", path).exit_code == plain
    assert cli("lint", "--strict", path).exit_code == strict


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("#SBATCH --mem=8 # hpckit: ignore=mem-without-unit\n", []),
        ("# hpckit: ignore=mem-without-unit\n#SBATCH --mem=8\nconda activate x\n", ["conda-not-initialised"]),
        ("#SBATCH --mem=8\nconda activate x\n# hpckit: ignore-file=conda-not-initialised, mem-without-unit\n", []),
        ("# hpckit: ignore=python-after-torchrun\ntorchrun \\\n python a.py\n", []),
        (
            "torchrun python \\\n a.py # hpckit: ignore=python-after-torchrun\ntorchrun python b.py\n",
            ["python-after-torchrun"],
        ),
        ("torchrun python a.py # hpckit: ignore=missing-wait\n", ["python-after-torchrun"]),
    ],
)
def test_a_comment_silences_one_finding(lint, text, left):
    assert [found[0] for found in lint(text)] == left


def test_a_misspelt_rule_in_a_comment_is_pointed_out(cli):
    Path("job.sh").write_text("#!/bin/bash\n# hpckit: ignore=missing-wiat\n")
    assert "Did you mean 'missing-wait'?" in cli("lint", "job.sh").stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\x7fELF\0\0", "binary"),
        (b"", "empty"),
        (b"Notes on the run.\n", "neither"),
        (b"#!/usr/bin/env python\n", "python"),
        (None, "cannot read"),
    ],
)
def test_other_files_are_refused_and_the_rest_still_checked(cli, content, cause):
    if content is not None:
        Path("other").write_bytes(content)
    result = cli("lint", "other", CASES / "17-mem-64.sbatch")
    assert result.exit_code == 2
    assert cause in result.stderr
    assert "mem-without-unit" in result.stdout


def test_findings_above_a_syntax_error_still_hold(lint):
    text = "#SBATCH --mem=8\nconda activate x\necho 'one\necho 'two'\necho done\n"
    assert lint(text) == [
        ("mem-without-unit", "fail", 2),
        ("unterminated-quote", "fail", 4),
        ("conda-not-initialised", "fail", 3),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_reported_and_the_rest_still_checked(encoding):
    script = Script("job.sh", "#!/bin/bash\n#SBATCH --mem=8\n".encode(encoding))
    assert [each.id for each in lint_script(script, Sites(None, list))] == ["missing-shebang", "mem-without-unit"]


def test_a_late_directive_after_commands_too_deep_to_follow_is_no_crash(lint):
    assert lint("( " * 2000 + "a" + " )" * 2000 + "\n#SBATCH -N 2\n") == [("not-checked", "unknown", 1)]


def test_a_python_job_has_its_directives_checked(lint):
    assert lint("#!/usr/bin/env python3\n#SBATCH --mem=8\nprint(1)\n") == [
        ("mem-without-unit", "fail", 2),
        ("not-checked", "unknown", 1),
    ]


@pytest.mark.parametrize("ending", ["srun python $(touch e)", "if then"])
def test_nothing_is_run(cli, ending):
    Path("job.sh").write_text(f"#!/bin/bash\ntouch a\nB=$(touch b)\neval `touch c`\nbash -c 'touch d'\n{ending}\n")
    cli("lint", "job.sh")
    cli("import", "job.sh")
    assert [path.name for path in Path().iterdir()] == ["job.sh"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        "f() { f; f; f; }\nf",
        "A=xx\n" + "A=$A$A\n" * 60,
        "A=(x x)\n" + 'A=("${A[@]}" "${A[@]}")\n' * 60,
        "(" * 1500 + " a " + ") " * 1500,
    ],
    ids=["recursion", "text", "array", "nesting"],
)
def test_runaway_scripts_end(lint, body):
    assert {found[1] for found in lint(body + "\n")} <= {"unknown", "fail"}


@pytest.mark.parametrize(
    ("header", "site", "expected"),
    [
        ("-p gpu", None, "warn"),
        ("-p debug", None, "warn"),
        ("-p gh", None, None),
        ("-p batch\nmodule load rocm", None, None),
        ("-N 1\nmodule load craype-accel-amd-gfx90a", None, None),
        ("--uenv=pytorch", None, None),
        ("-q regular", "perlmutter", "fail"),
        ("-A x", "frontier", None),
    ],
)
def test_some_sites_grant_gpus_by_default(lint, header, site, expected):
    found = lint(f"#SBATCH {header}\npython train.py --device cuda\n", *(("--site", site) if site else ()))
    assert [each[:2] for each in found] == ([("no-gpu-requested", expected)] if expected else [])


@pytest.mark.parametrize(
    ("site", "header", "expected"),
    [
        ("perlmutter", "--gpus-per-node=8", [("site-node-shape", "fail")]),
        ("perlmutter", "--mem-per-cpu=8G -c 64", [("site-node-shape", "fail")]),
        ("perlmutter", "-q debug -N 16", [("site-limit", "warn")]),
        ("vista", "-p gh --mem=8G", [("site-option", "fail")]),
        ("frontier", "-A x -N 100 -t 6:00:00", []),
        ("frontier", "-A x -p batch -N 2 -t 6:00:00", [("site-limit", "warn")]),
        ("frontier", "-A x\ntorchrun --nproc-per-node=16 a.py", [("nproc-gpu-mismatch", "fail")]),
        ("lumi", "-A project_1 -p small -c 128", [("site-partition", "warn")]),
    ],
)
def test_against_a_profile(lint, site, header, expected):
    assert [each[:2] for each in lint(f"#SBATCH {header}\n", "--site", site)] == expected


PIECES = """srun torchrun mpirun bash -c eval singularity exec run python -m a.py env timeout uv --nnodes -n -N 2
    --export= accelerate launch A= A=( export local $A ${A[@]} ${A:-2} $(( $( ${ $@ ) ( } { ' " ` \\ # & | ; < > <<E E
    if then fi for in do done case esac [ ] f() f && {{ }} \u2013x""".split()  # noqa: SIM905


@pytest.mark.slow
@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from([*PIECES, "\n", "\n#SBATCH"]), st.sampled_from([" ", " ", ""])), max_size=14))
def test_any_text_gives_findings_or_a_clear_error(pieces):
    script = Script("job.sh", ("#!/bin/bash\n#SBATCH -N 2\n" + "".join(map("".join, pieces))).encode())
    findings = lint_script(script, Sites(None, list))
    assert {each.id for each in findings} <= set(RULE_IDS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            outcome = job_file(script, findings)
        except HpckitError as error:
            outcome = str(error)
    assert "job.sh" in outcome
