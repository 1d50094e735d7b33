"""The shipped jobs: all render on every profile, and the small settings run on the test cluster."""

import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tools
from harness import CENTRES, ROOT

import hpckit
from hpckit.api.scripts import lint
from hpckit.launch.jobs import assemble_job
from hpckit.model.finding import rules_out_pass

JOBS = ROOT / "jobs"
NAMES = sorted(f"{path.parent.name}/{path.stem}" for path in JOBS.glob("*/*.yaml") if path.stem != "job")
NAMES = [name for name in NAMES if not name.startswith("chain/")]  # these need one another: see test_chain.py
PAGES = [*sorted(JOBS.glob("*/*.md")), ROOT / "docs" / "ready-jobs.md"]


def on_the_cluster(test):
    return pytest.mark.cluster(pytest.mark.torch(test))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::hpckit.model.errors.HpckitWarning")
@pytest.mark.parametrize("name", ["digits", *NAMES])
def test_a_job_renders_on_every_profile_and_lints_clean(name):
    sites = [*CENTRES, "local"]
    for site in sites:
        keys = {"site": site, "account": "project"}
        if "layouts" in name and site in ("lonestar6", "vista"):
            with pytest.raises(hpckit.HpckitError, match="4 ranks on a node need 4 GPUs"):
                hpckit.render(name, **keys)
            assert hpckit.render(name, gpus_per_rank=0, **keys)
            keys["ranks_per_node"] = 1
        Path(site).write_text(hpckit.render(name, **keys))
    result, errors = lint(sites, None)
    assert (errors, [each for each in result.findings if each.status != "pass"]) == ([], [])


@pytest.mark.parametrize("name", NAMES)
def test_a_job_says_what_it_expects_and_on_whose_authority(name):
    job, source = assemble_job(name, [], {})
    text = source.path.read_text()
    assert job.expect
    assert f"`{name.removesuffix('-small')}" in PAGES[-1].read_text()
    if not name.endswith("-small"):
        assert re.search(r"accuracy: .*# .*(arXiv:|training_script)", text)


@pytest.mark.filterwarnings("ignore::hpckit.model.errors.HpckitWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_pages_commands_render(page, cli):
    text = page.read_text()
    for line in re.findall(r"^hpckit (?:run|submit) (.*)", text.replace("\\\n", ""), re.MULTILINE):
        result = cli("render", "--site", "perlmutter", *shlex.split(line, comments=True))
        assert result.exit_code == 0, result.stderr


def test_a_job_of_the_users_wins_over_the_shipped_one(cli):
    Path("jobs/resnet").mkdir(parents=True)
    Path("jobs/resnet/cifar10.yml").write_text("command: mine")
    assert assemble_job("resnet/cifar10", [], {})[0].command == "mine"
    assert "data_parallel.py" in assemble_job("resnet/imagenet", [], {})[0].command
    assert "Did you mean 'resnet/pipeline-small'?" in cli("render", "pipeline-small").stderr


@pytest.fixture
def resnet(monkeypatch):
    """Imports a module of jobs/resnet, and forgets it afterwards, as their names are common ones."""
    monkeypatch.syspath_prepend(JOBS / "resnet")
    yield importlib.import_module
    for path in (JOBS / "resnet").glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.torch
@pytest.mark.parametrize(
    ("name", "classes", "millions"),
    [
        ("cifar-resnet20", 10, 0.27),
        ("cifar-resnet32", 10, 0.46),
        ("cifar-resnet56", 10, 0.85),
        ("resnet50", 1000, 25.56),
    ],
)
def test_a_model_has_the_published_size(resnet, name, classes, millions):
    model = resnet("models").make_model(name, "batch", classes, 0)
    assert round(sum(parameter.numel() for parameter in model.parameters()) / 1e6, 2) == millions


@pytest.mark.torch
def test_the_large_batch_rule(resnet):
    recipe = resnet("recipe")
    options = recipe.make_parser("").parse_args(["--base-batch=256", "--warmup-epochs=5", "--decay-at=30,60,80"])
    rates = [recipe.learning_rate(options, 8192, epoch) for epoch in (0, 2.5, 5, 29.9, 30, 60, 80)]
    assert rates == pytest.approx([0.1, 1.65, 3.2, 3.2, 0.32, 0.032, 0.0032])
    assert [recipe.learning_rate(options, batch, 0) for batch in (128, 256)] == [0.05, 0.1]


@pytest.mark.torch
def test_the_full_stage_map_fits_its_model_and_no_other(resnet):
    path, make_model = JOBS / "resnet" / "stage-maps" / "resnet32-3+1.json", resnet("models").make_model
    parts, ranks = resnet("pipedream").read_stage_map(path, make_model("cifar-resnet32", "batch", 10, 0), 4)
    assert ([len(part) for part in parts], ranks) == ([12, 6], [[0, 1, 2], [3]])
    with pytest.raises(SystemExit, match="each of this model's 12 modules"):
        resnet("pipedream").read_stage_map(path, make_model("cifar-resnet20", "batch", 10, 0), 4)


@pytest.mark.torch
def test_a_step_sees_the_same_samples_in_any_layout_and_after_a_restart(resnet):
    order = resnet("data").Order
    whole = list(order(100, 24, 1, seed=3).batches(range(12), range(1)))
    shares = [order(100, 8, 3, seed=3).batches(range(6, 12), range(rank, 3, 3)) for rank in range(3)]
    assert [a + b + c for a, b, c in zip(*shares, strict=True)] == whole[6:]
    epochs = [[index for batch in whole[start : start + 4] for index, _ in batch] for start in (0, 4)]
    assert epochs[0] != epochs[1]
    assert len(set(epochs[0])) == 96


@pytest.mark.torch
def test_a_directory_of_images_is_augmented_by_the_seed(resnet):
    data = resnet("data")
    subprocess.run([sys.executable, JOBS / "timm" / "write_digits.py", "images"], check=True)
    loaded = data.load_data("imagenet", Path("images"), download=False)
    assert len(loaded.train) == 1437
    assert len(loaded.val) == 360
    assert loaded.classes == 10
    first, again, other = (data.Seeded(loaded.train)[5, seed][0] for seed in (1, 1, 2))
    assert first.shape == (3, 224, 224)
    assert first.equal(again)
    assert not first.equal(other)
    shutil.rmtree("images/val/3")
    with pytest.raises(SystemExit, match="class '3' is in only one of"):
        data.load_data("imagenet", Path("images"), download=False)
    with pytest.raises(SystemExit, match="CIFAR-10 is not in images"):
        data.load_data("cifar10", Path("images"), download=False)


@pytest.mark.torch
@pytest.mark.parametrize("adapter", ["timm/on_cpu.py", "kfac/on_digits.py"])
def test_an_adapter_runs_a_program_that_was_written_for_gpus(adapter):
    Path("checkout").mkdir()
    Path("checkout/beside.py").write_text("import torch\nmodel = torch.nn.Linear(2, 1)")
    Path("checkout/train.py").write_text(
        "import sys, beside, hpckit, torch\nhpckit.init()\n"
        "torch.nn.parallel.DistributedDataParallel(beside.model, device_ids=[0])\n"
        "print(__name__, *sys.argv)\ntorch.distributed.destroy_process_group()"
    )
    command = [sys.executable, JOBS / adapter, "checkout/train.py", "--lr", "1"]
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert result.stdout.endswith("__main__ checkout/train.py --lr 1\n"), result.stderr


@pytest.fixture
def healthy(cluster):
    """A function that runs a job, and asserts that it meets its expectation and raises no alarm."""

    def run(*words):
        outcome = cluster.run(*words)
        # How fast a rank is depends on what else this machine is doing.
        assert [alarm for alarm in outcome.alarms if alarm["id"] not in ("straggler", "throughput")] == []
        assert (outcome.report["state"], outcome.statuses["expectation"]) == ("completed", "pass")
        assert [each for each in outcome.run.check().findings if rules_out_pass(each)] == []
        return outcome

    return run


def weights(run):
    import torch

    stages = run.path.glob("checkpoints/step-*/stage-*.pt")
    return {name: tensor.tolist() for stage in stages for name, tensor in torch.load(stage)["model"].items()}


def first_losses(outcome):
    """Before rounding errors have had time to grow."""
    return outcome.run.curve["loss"].head(4).tolist()


@on_the_cluster
def test_a_copy_of_the_directory_runs_from_a_snapshot_and_horovod_agrees_with_it(healthy):
    shutil.copytree(JOBS / "resnet", "mine")
    ddp = healthy("mine/cifar10-small.yaml", "--nodes", 2, "--set", "snapshot=true")
    assert f"{ddp.run.path}/code/mine/data_parallel.py" in (ddp.run.path / "job.sbatch").read_text()
    horovod = healthy("resnet/horovod-small", "--nodes", 2, "--set", f"setup=export PATH={tools.horovod()}/bin:$PATH")
    assert "2 ranks on 2 nodes: plan, launcher and Horovod" in horovod.finding("world-size")["message"]
    assert first_losses(horovod) == pytest.approx(first_losses(ddp), rel=1e-4)


@on_the_cluster
@pytest.mark.exhaustive
def test_imagenet_warms_up_to_the_scaled_rate(healthy):
    rates = healthy("resnet/imagenet-small").run.metrics.query("rank == 0 and source == 'probe'")["lr"]
    assert rates.iloc[[0, 11, 22, -1]].tolist() == pytest.approx([0.02, 0.05, 0.08, 0.008])


@on_the_cluster
def test_the_pipeline_is_identical_to_one_process_also_when_it_resumes(healthy):
    alone = healthy("resnet/pipeline-small", "--ranks", 1).run
    half = healthy(
        "resnet/pipeline-small", "--nodes", 2, "--set", "params.epochs=4", "--set", "expect.val.accuracy.min=0.5"
    )
    assert (half.statuses["stages"], half.run.curve["samples"].iloc[0]) == ("pass", 96)
    assert hpckit.compare(alone, half.run).curves == "identical"
    rest = healthy("resnet/pipeline-small", "--set", f"setup=cp -r {half.run.path}/checkpoints {{{{ run_dir }}}}").run
    assert len(rest.curve) == 28
    assert weights(rest) == weights(alone) != {}


@on_the_cluster
@pytest.mark.exhaustive
def test_uneven_stages_and_one_without_parameters_train_like_one_process(healthy):
    uneven, pooling = healthy("resnet/pipedream-small", "--nodes", 2), healthy("resnet/pipedream-pooling-small")
    alone = healthy("resnet/cifar10-small", "--ranks", 1, "--set", "grad_accum=6")
    for outcome in (uneven, pooling):
        assert (outcome.statuses["stages"], outcome.statuses["replicas"]) == ("pass", "pass")
        assert first_losses(outcome) == pytest.approx(first_losses(alone), rel=1e-4)
        assert outcome.run.curve["samples"].equals(alone.run.curve["samples"])
        comparison = hpckit.compare(alone.run, outcome.run)
        assert comparison.curves == "equivalent"
        assert {"data-order", "batch-norm"} & {finding.id for finding in comparison.findings} == set()
    assert "stage 1 (rank 1), which has nothing to train" in pooling.finding("stages")["message"]


@on_the_cluster
@pytest.mark.exhaustive
def test_the_layout_study_says_which_are_identical_and_why_the_rest_are_not(healthy):
    points = "[{launcher: torchrun, nodes: 1, ranks: 2}, {launcher: per-node, nodes: 2, ranks: 2}, {ranks: 1}]"
    study = healthy("resnet/layouts-small", "--set", f"sweep={points}")
    command = [sys.executable, JOBS / "resnet" / "compare_layouts.py", study.run.path]
    _, same, other = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("  B is ")
    assert "1: identical\n" in same
    assert "2: equivalent; first differs at step 1\n" in other
    assert "batch-norm: BatchNorm takes its statistics over 48 samples in A, and 96 in B" in other
