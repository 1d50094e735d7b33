"""Profiles, and how each site is asked for a job."""

import json
import re
from pathlib import Path

import pytest
from harness import CENTRES, ROOT

import hpckit
from hpckit.model.errors import HpckitWarning
from hpckit.schedulers.slurm.scheduler import parse_statuses
from hpckit.schedulers.slurm.sinfo import parse_queues
from hpckit.schedulers.slurm.survey import find_fabric, parse_mpi_types


def directives(script):
    return dict(re.findall(r"^#SBATCH --([\w-]+)=?(.*)$", script, re.MULTILINE))


@pytest.mark.parametrize(
    ("site", "keys", "expected"),
    [
        ("perlmutter", {"nodes": 8}, {"qos": "debug", "partition": None, "cpus-per-task": "32", "gpus-per-node": "4"}),
        ("perlmutter", {"nodes": 9}, {"qos": "regular"}),
        ("perlmutter", {"time": "1h"}, {"qos": "regular", "time": "01:00:00"}),
        (
            "perlmutter",
            {"sbatch": {"qos": "shared", "constraint": "gpu&hbm80g"}},
            {"qos": "shared", "constraint": '"gpu&hbm80g"'},
        ),
        ("perlmutter", {"gpus_per_rank": 2}, {"ntasks-per-node": "2", "cpus-per-task": "64"}),
        (
            "frontier",
            {},
            {"partition": "batch", "ntasks-per-node": "8", "cpus-per-task": "7", "gpus-per-node": None, "mem": None},
        ),
        ("frontier", {"time": "6h"}, {"partition": "extended"}),
        ("frontier", {"time": "6h", "nodes": 100}, {"partition": "batch"}),
        ("lumi", {"nodes": 2}, {"partition": "standard-g", "mem": "480G", "cpus-per-task": "7"}),
        ("lumi", {"ranks": 2}, {"partition": "small-g", "mem": "120G", "gpus-per-node": "2"}),
        ("lumi", {"nodes": 2, "time": "3d"}, {"partition": "small-g"}),
        ("alps-clariden", {"time": "13h"}, {"partition": "low", "gpus-per-node": None, "cpus-per-task": "72"}),
        ("leonardo", {"nodes": 65}, {"partition": "boost_usr_prod", "qos": "boost_qos_bprod", "gres": "gpu:4"}),
        ("leonardo", {"time": "2d"}, {"qos": "boost_qos_lprod"}),
        ("jean-zay-h100", {"time": "21h"}, {"account": "project_1@h100", "qos": "qos_gpu_h100-t4", "mem": None}),
        ("jean-zay-v100", {"partition": "gpu_p2"}, {"gres": "gpu:8", "cpus-per-task": "3", "qos": "qos_gpu-t3"}),
        ("lonestar6", {}, {"ntasks-per-node": "3", "gres": None, "gpus-per-node": None, "mem": None}),
        ("lonestar6", {"gpu_type": "h100"}, {"partition": "gpu-h100", "ntasks-per-node": "2"}),
        ("delta", {"ranks_per_node": 8}, {"partition": "gpuA100x8", "account": "project_1-delta-gpu"}),
        ("roihu", {"nodes": 1}, {"partition": "gpumedium", "gres": "gpu:gh200:4"}),
        ("roihu", {"nodes": 2}, {"partition": "gpularge"}),
        ("isambard-ai", {}, {"partition": None, "gpus-per-node": "4"}),
        ("mila", {"ranks": 1, "cpus_per_rank": 4}, {"partition": "unkillable", "gpus-per-node": "l40s:1"}),
        ("mila", {"gpu_type": "a100l"}, {"partition": "long", "gpus-per-node": "a100l:4"}),
    ],
)
def test_each_site_is_asked_in_its_own_way(site, keys, expected):
    found = directives(hpckit.render(args=["x"], site=site, account="project_1", **keys))
    assert {option: found.get(option) for option in expected} == expected


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"account": "a", "time": "30h"}, "over the 1-00:00:00"),
        ({}, "--account"),
        ({"account": "a", "launcher": "torchrun"}, "NUMA"),
    ],
)
def test_what_a_profile_may_have_wrong_only_warns(keys, words):
    with pytest.warns(HpckitWarning, match=words):
        hpckit.render(args=["x"], site="frontier", **keys)


def test_gpus_are_reordered_only_when_the_job_has_them_all_and_binds_none():
    whole, part, bound = (
        hpckit.render(args=["x"], site="frontier", account="a", **keys)
        for keys in ({}, {"ranks": 2}, {"gpu_bind": "closest"})
    )
    assert "export ROCR_VISIBLE_DEVICES=4,5,2,3,6,7,0,1" in whole
    assert "VISIBLE_DEVICES" not in part + bound
    assert "--gpus-per-task=1 --gpu-bind=closest" in bound


def test_a_machine_is_recognised_and_a_users_profile_wins(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert " on local: " in hpckit.render(args=["x"])
    monkeypatch.setenv("NERSC_HOST", "perlmutter")
    assert " on perlmutter: " in hpckit.render(args=["x"])
    monkeypatch.setenv("HPCKIT_PATH", "group")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("config").absolute()))
    for gpus, folder in enumerate(("group", "config/hpckit", "."), 1):
        Path(folder, "site_configs").mkdir(parents=True)
        Path(folder, "site_configs/perlmutter.yaml").write_text(
            f"node: {{gpus: {gpus}, memory: 6G}}\ngpu_request: gres"
        )
        found = directives(hpckit.render(args=["x"], site="perlmutter", ranks=1))
        assert found["gres"] == "gpu:1"
        assert found["mem"] == f"{6 // gpus}G"


def test_a_mistake_in_a_profile_names_its_line():
    Path("mine.yaml").write_text("queues:\n  - partition: gpu\n    node:\n      gpu: 4\n")
    with pytest.raises(hpckit.HpckitError, match=r"mine.yaml:4: queues.0.node.gpu: unknown key. Did you mean 'gpus'"):
        hpckit.render(args=["x"], site="mine.yaml")


@pytest.mark.parametrize(
    ("site", "keys", "words"),
    [
        ("vista", {"ranks_per_node": 2}, "ranks_per_node: 2 ranks on a node need 2 GPUs"),
        ("lumi", {"cpus_per_rank": 8}, "Lower cpus_per_rank"),
        ("leonardo", {"memory": "512G"}, "memory: 512G is too much"),
        ("vista", {"gpu_bind": "closest"}, "refuses --gpus-per-task"),
        ("jean-zay-h100", {"sbatch": {"mem_per_cpu": "4G"}}, "refuses this option"),
        ("local", {"container": {"image": "x", "runtime": "pyxis"}}, "Pyxis is part of srun"),
        ("lumi", {"container": {"image": "x", "options": "--cleanenv"}}, "would keep the rank variables"),
        ("lumi", {"mpiexec": "mpirun -N 2"}, "remove -N"),
        ("lumi", {"container": {"mounts": "/data"}}, "has no image"),
    ],
)
def test_what_a_site_cannot_do_is_refused_with_the_key(site, keys, words):
    with pytest.raises(hpckit.HpckitError, match=words):
        hpckit.render(args=["x"], site=site, account="project_1", **keys)


@pytest.mark.parametrize(
    ("site", "keys", "expected"),
    [
        ("leonardo", {"sbatch": {"qos": "low"}}, ("boost_usr_prod", "low")),
        ("jean-zay-v100", {"partition": "gpu_p13", "time": "50h"}, ("gpu_p13", "qos_gpu-t4")),
    ],
)
def test_a_queue_that_the_profile_lacks_keeps_its_other_half(site, keys, expected):
    with pytest.warns(HpckitWarning, match="usual nodes"):
        found = directives(hpckit.render(args=["true"], site=site, account="a", **keys))
    assert (found["partition"], found["qos"], found["job-name"]) == (*expected, "true")


def test_mounts_become_absolute_at_both_ends():
    script = hpckit.render(args=["x"], site="local", container={"image": "x", "mounts": ["~/a", "data:/data"]})
    assert f'--bind="${{HOME}}/a:${{HOME}}/a" --bind={Path.cwd()}/data:/data' in script


def test_a_users_profile_holds_only_what_it_adds():
    Path("mine.yaml").write_text(
        "extends: jean-zay-h100\nsbatch: {account: abc, hint: null}\nmodules: [ffmpeg, pytorch-gpu/py3/2.8.0]"
    )
    script = hpckit.render(args=["x"], site="mine.yaml")
    assert directives(script)["account"] == "abc@h100"
    assert "hint" not in directives(script)
    assert re.findall("module load (.*)", script) == ["arch/h100", "pytorch-gpu/py3/2.8.0", "ffmpeg"]


def test_a_profile_can_extend_the_one_that_it_hides_but_not_itself():
    Path("site_configs").mkdir()
    Path("site_configs/vista.yaml").write_text("extends: vista\nsbatch: {account: abc}")
    assert directives(hpckit.render(args=["x"], site="vista")).items() >= {"account": "abc", "partition": "gh"}.items()
    Path("loop.yaml").write_text("extends: loop")
    with pytest.raises(hpckit.HpckitError, match=r"loop.yaml:1: extends: 'loop' leads back"):
        hpckit.render(args=["x"], site="loop.yaml")


def test_the_users_env_wins_over_the_profile_and_the_profile_over_its_fabric():
    script = hpckit.render(args=["x"], site="frontier", account="a", nodes=2, env={"NCCL_CROSS_NIC": 0})
    exported = re.findall(r"^export ((?:NCCL|FI|HSA)_\w+)=(.*)", script, re.MULTILINE)
    assert len(dict(exported)) == len(exported)
    wanted = {"NCCL_CROSS_NIC": "0", "FI_MR_CACHE_MONITOR": "kdreg2", "HSA_FORCE_FINE_GRAIN_PCIE": "1"}
    assert dict(exported).items() >= wanted.items()


def test_a_machine_that_several_profiles_know_needs_a_choice(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "jean-zay3")
    with pytest.raises(hpckit.HpckitError, match=r"jean-zay-a100, jean-zay-h100, jean-zay-v100\. Choose one"):
        hpckit.render(args=["x"])


def test_the_list_survives_a_broken_profile(cli):
    Path("site_configs").mkdir()
    Path("site_configs/broken.yaml").write_text("nodes: 3")
    result = cli("site", "list", "--json")
    assert "broken.yaml:1" in result.stderr
    assert [each["name"] for each in json.loads(result.stdout) if each["untried"]] == CENTRES
    assert len(CENTRES) == 17


@pytest.mark.parametrize("site", CENTRES)
def test_what_show_prints_is_the_same_profile(cli, site):
    shown = cli("site", "show", site).stdout
    assert "has never been run there" in shown
    assert "sources:" in shown
    Path("copy.yaml").write_text(shown)
    original, copy = (
        cli("render", "--site", each, "--nodes", 2, "--run-dir", "r", "--", "x") for each in (site, "copy.yaml")
    )
    assert original.exit_code == 0
    assert original.stdout == copy.stdout


def test_no_centre_is_named_in_the_code():
    code = "".join(path.read_text().lower() for path in (ROOT / "hpckit").rglob("*.py"))
    assert [name for name in CENTRES if re.search(rf"\b{name}\b", code)] in ([], ["delta"])  # also a plain word


@pytest.mark.parametrize(
    "listing",
    [
        "srun: MPI types are...\nsrun: pmix\nsrun: none\nsrun: pmi2\n",
        "MPI plugin types are...\n\tpmix\n\tnone\n\tpmi2\nspecific pmix plugin versions available: pmix_v4\n",
    ],
)
def test_mpi_types_of_old_and_new_slurm(listing):
    assert parse_mpi_types(listing) == ["pmi2", "pmix"]


@pytest.mark.parametrize(
    ("file", "text", "fabric"),
    [
        ("infiniband/mlx5_0/ports/1/link_layer", "InfiniBand\n", "infiniband"),
        ("infiniband/mlx5_0/ports/1/link_layer", "Ethernet\n", None),
        ("infiniband/hfi1_0/ports/1/link_layer", "InfiniBand\n", None),
        ("cxi/cxi0/uevent", "", "slingshot"),
    ],
)
def test_the_fabric_is_told_from_its_devices(file, text, fabric):
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text(text)
    assert find_fabric(Path.cwd()) == fabric


def test_sinfo_with_mixed_nodes_and_reserved_resources():
    listing = (
        "cpu*|up|infinite|1-infinite|1.5K|128|256000|2|(null)|c[0001-1536]\n"
        "gpu|up|2-00:00:00|1-8|2|64|512000|1|gpu:v100:2(S:0),gpu:a100:2(S:1),mps:100|g[1,3]\n"
        "gpu|up|2-00:00:00|1-8|10|48|384000|1|gpu:a100:4(S:0-1,3)|r1g[05-14]\n"
        "old|inact|1:00|1|1|4|1|1|(null)|o1\n"
    )
    cpu, common, rare = parse_queues(listing, "NodeName=r1g05 CoreSpecCount=4 MemSpecLimit=4000")
    assert cpu.partition == "cpu"
    assert cpu.automatic
    assert cpu.max_nodes == 1536
    assert cpu.max_time is None
    assert cpu.node.gpus == 0
    assert not common.automatic
    assert common.max_nodes == 8
    assert common.max_time == 48 * 3600
    assert common.node.gpus == 4
    assert common.node.gpu_type == "a100"
    assert common.node.cpus == 44
    assert common.node.memory == 380000
    assert rare.node.gpus == 4
    assert rare.node.gpu_type is None


def test_slurm_states():
    found = parse_statuses(
        "1|CANCELLED by 0\n2|COMPLETING|None\n3|PENDING|ReqNodeNotAvail, a|b\n4|OUT_OF_MEMORY\n5|TIMEOUT|TimeLimit"
    )
    assert [status.state for status in found.values()] == ["cancelled", "running", "pending", "failed", "timeout"]
    assert found["3"].reason == "ReqNodeNotAvail, a|b"
    ours = parse_statuses("1|PENDING|a|b|/runs/c|d\n2|RUNNING|None|/other", {"1": "/runs/c|d", "2": "/runs/e"})
    assert {job: status.reason for job, status in ours.items()} == {"1": "a|b"}
