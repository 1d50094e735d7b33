"""The job files that `hpckit import` prints."""

import json
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from harness import PROGRAMS, ROOT

import hpckit

TWO = "#SBATCH -N 2 --gres=gpu:4\n"
MPI = "#SBATCH -N 2 --ntasks-per-node=4 --gres=gpu:4\n"


def test_the_manuals_example(cli):
    script, job = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs" / "import.md").read_text(), re.DOTALL)
    Path("vit.sbatch").write_text(script)
    Path("job.yaml").write_text(cli("import", "vit.sbatch").stdout)
    assert Path("job.yaml").read_text() == job
    rendered = hpckit.render("job.yaml", site="lumi", account="project_1")
    assert [word for word in ("proj42", "ib0", "load cuda", "rdzv") if word in rendered] == []


@pytest.mark.parametrize(
    ("text", "launcher", "command"),
    [
        (f"{MPI}srun -l --cpu-bind=none python -u a.py -n 3", "srun", "python -u a.py -n 3"),
        (f"{TWO}srun env/bin/torchrun --nnodes 2 --nproc_per_node gpu -m pkg.a", "torchrun", "env/bin/python -m pkg.a"),
        (
            f"{TWO}srun python3 -m torch.distributed.launch --nnodes 2 --nproc_per_node 4 --use_env a.py",
            "torchrun",
            "python3 a.py",
        ),
        (f"{TWO}srun accelerate launch --multi_gpu --num_machines 2 --num_processes 8 a.py", "torchrun", "python a.py"),
        (
            f"{TWO}deepspeed --hostfile h --num_gpus 4 a.py --deepspeed",
            "torchrun",
            'python a.py --local_rank="${LOCAL_RANK}" --deepspeed',
        ),
        (f"{TWO}horovodrun -np 8 -H a:4,b:4 --gloo python a.py", "mpiexec", "python a.py"),
        (
            f"{MPI}mpirun -np $SLURM_NTASKS --mca btl ^openib -x PATH ./a $SLURM_NTASKS",
            "mpiexec",
            "./a {{ world_size }}",
        ),
        (f"{TWO}srun uv run torchrun --nnodes 2 --nproc_per_node ${{N:-4}} a.py", "torchrun", "uv run python a.py"),
        (f"{MPI}srun bash -c 'export RANK=$SLURM_PROCID; . env.sh && python a.py'", "srun", ". env.sh && python a.py"),
    ],
)
def test_the_launcher_is_removed_from_the_command(imported, text, launcher, command):
    job, _ = imported(text)
    assert job["launcher"] == launcher
    assert job["command"] == command
    assert [job[key] for key in ("nodes", "ranks_per_node", "gpus_per_rank")] == ["2", "4", "1"]


@pytest.mark.parametrize(
    ("launch", "container"),
    [
        (
            "apptainer exec --nv -B /a:/b,$D $S/x.sif",
            {"runtime": "apptainer", "image": "${S}/x.sif", "mounts": ["/a:/b", "${D}"]},
        ),
        ("singularity exec -e --no-home x.sif", {"runtime": "singularity", "image": "x.sif", "options": ["--no-home"]}),
        (
            "--container-image nvcr.io#a:1 --container-mounts=/a:/a",
            {"runtime": "pyxis", "image": "nvcr.io#a:1", "mounts": ["/a:/a"]},
        ),
        ("shifter --image=a:1", {"runtime": "shifter", "image": "a:1"}),
    ],
)
def test_containers(imported, launch, container):
    job, _ = imported(f"{MPI}srun {launch} python a.py")
    assert (job["container"], job["command"]) == (container, "python a.py")
    assert "command.sh" in hpckit.render("job.yaml", site="perlmutter")


@pytest.mark.parametrize(
    ("header", "keys"),
    [
        ("-n 6", {"ranks": "6", "gpus_per_rank": "0"}),
        (
            "-N 2 -n 4 -c 3 --mem-per-cpu=1G -t 1-0",
            {"ranks_per_node": "2", "cpus_per_rank": "3", "memory": "6G", "time": "1-0"},
        ),
        ("-N 1 -n 2 --gpus-per-task=2", {"gpus_per_rank": "2", "gpu_bind": "true"}),
        ("-N 1 --exclusive --export=ALL,A=1 -p big", {"sbatch": {"exclusive": "true"}, "env": {"A": "1"}}),
    ],
)
def test_resources(imported, header, keys):
    job, _ = imported(f"#SBATCH {header}\nsrun ./a")
    assert {key: job.get(key) for key in keys} == keys


def test_nothing_is_dropped_silently(imported):
    lines = [
        "#SBATCH --array=1-4",
        "#SBATCH --licenses=x",
        "frobnicate --all",
        "trap stop USR1",
        "srun ./a > out",
        "cp out /keep",
    ]
    job, text = imported("\n".join(lines))
    assert [line for line in lines if line not in text] == []
    assert "frobnicate --all" in job["setup"]
    assert set(re.findall(r"CHECK line (\d+)", text)) == {"2", "4", "5", "6", "7"}


def test_a_step_before_a_redirected_launch_is_kept(imported):
    job, _ = imported(f"{MPI}cd work && srun ./a > out")
    assert "cd work" in job["setup"]
    assert job["command"] == "./a"


@pytest.mark.parametrize(
    ("launch", "keys"),
    [
        ("mpirun --cpu-set 0-31", {}),
        ("mpirun -bootstrap ssh -genv A 1 --use-hwthread-cpus", {"env": {"A": "1"}}),
        ("mpiexec -d 8 --line-buffer --new=1 --newer -l", {}),
        ("srun --no-container-mount-home --container-image i", {}),
        ("srun stdbuf -oL -e L time -p", {}),
        ("srun torchrun --nnode 2 --nproc 4 --rdzv_id 1 --no_python", {}),
        (
            "srun apptainer exec --no-mount home img.sif",
            {"container": {"image": "img.sif", "runtime": "apptainer", "options": ["--no-mount", "home"]}},
        ),
        (
            "srun apptainer exec -cB/a --env-file e.sh img",
            {
                "container": {
                    "image": "img",
                    "runtime": "apptainer",
                    "mounts": ["/a"],
                    "options": ["-c", "--env-file", "e.sh"],
                }
            },
        ),
        ("srun apptainer exec --env A=1,B=2 --env C=x,y img.sif", {"env": {"A": "1", "B": "2", "C": "x,y"}}),
    ],
)
def test_an_option_takes_the_words_that_its_program_gives_it(imported, launch, keys):
    job, _ = imported(f"{MPI}{launch} python train.py -n 3")
    assert {key: job[key] for key in ("command", *keys)} == {"command": "python train.py -n 3", **keys}


@pytest.mark.parametrize("after", ["python a.py", "3 ./a b", "word ./a -x"])
@pytest.mark.parametrize(
    "launcher",
    ["srun", "mpirun", "horovodrun", "srun torchrun", "accelerate launch", "deepspeed", "srun apptainer exec", "env"],
)
def test_an_unknown_option_before_a_word_is_never_guessed(imported, launcher, after):
    job, text = imported(f"{MPI}{launcher} --unheard-of {after}")
    assert job["command"] == f"--unheard-of {after}"
    assert "container" not in job
    assert re.search("CHECK line 3: .* --unheard-of takes a value", text)


@pytest.mark.parametrize(
    ("launch", "says"),
    [
        ("srun apptainer exec -ec img.sif ./a", "-e"),
        ("srun apptainer exec $OPTIONS img.sif ./a", "${OPTIONS}"),
        ("srun numactl -N 0 apptainer exec img.sif ./a", "numactl -N 0"),
        ("apptainer exec img.sif mpirun -n 8 ./a", "mpirun -n 8"),
        ("srun env -C data ./a", "env -C data"),
        ("srun --task-prolog p.sh ./a", "--task-prolog p.sh"),
        ("srun bash -c 'torchrun --nnodes 2 a.py; rm -r out'", "; rm -r out"),
    ],
)
def test_what_the_job_does_differently_is_quoted_in_a_check(imported, launch, says):
    assert re.search(rf"CHECK line 3: .*\n# +{re.escape(says)}\n", imported(MPI + launch)[1])


def test_an_image_that_is_run_without_arguments_is_the_program(imported):
    job, _ = imported(f"{MPI}srun apptainer run img.sif\ncp a b")
    assert (job["command"], job["container"]) == (
        "/.singularity.d/runscript",
        {"image": "img.sif", "runtime": "apptainer"},
    )


def test_pyxis_started_where_its_image_said(imported):
    assert "the image's own directory" in imported(f"{MPI}srun --container-image i ./a")[1]
    assert "CHECK" not in imported(f"{MPI}srun --container-image i --container-workdir /w ./a")[1]


def test_set_u_still_guards_a_removal(imported):
    assert imported(f"{MPI}set -euo pipefail\nrm -rf $OUT/\nsrun ./a")[0]["setup"] == ["set -u", "rm -rf $OUT/"]


def test_a_container_starts_where_the_script_had_gone(imported):
    job, _ = imported(f"{MPI}cd work\nsrun apptainer exec img.sif ./a")
    assert job["container"]["options"] == ["--pwd=${PWD}"]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_long_flat_script_is_not_too_deep(cli):
    lines = (f"export V{n}={n}\n./tool {n}\necho {n}" for n in range(20_000))
    Path("old.sh").write_text("\n".join(["#!/bin/bash", *lines, "srun ./a $V7"]))
    result = cli("import", "old.sh")
    assert result.exit_code == 0
    assert "\ncommand: ./a 7\n" in result.stdout
    assert result.stdout.count("\n  - ") == 60_002


@pytest.mark.parametrize(("text", "status"), [(":\n" * 200, 0), ("f() { f; f; }\nf\n", 2)])
def test_the_limit_on_work_counts_only_what_runs_again(cli, monkeypatch, text, status):
    monkeypatch.setattr("hpckit.scripts.tracer._MAX_REPEATS", 100)
    Path("old.sh").write_text(f"#!/bin/bash\n{text}srun ./a\n")
    assert cli("import", "old.sh").exit_code == status


def test_a_launcher_that_stays_in_the_command_is_flagged(imported):
    _, text = imported(f"{MPI}srun ./watch --then 'accelerate launch a.py'")
    assert "`command` still contains accelerate" in text


def test_looking_up_the_first_node_goes_with_the_rendezvous(imported):
    lookup = "all=($(scontrol show hostnames))\nip=$(srun -N1 -n1 -w ${all[0]} hostname -i)\necho at $ip\n"
    job, _ = imported(f"{MPI}{lookup}export MASTER_ADDR=$ip\nsrun ./a --url tcp://$MASTER_ADDR")
    assert (job.get("setup"), job.get("env"), job["command"]) == (None, None, "./a --url tcp://${MASTER_ADDR}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#!/bin/bash\necho 'a\n", "old.sh:2"),
        ("#!/bin/csh\n#SBATCH -N 1\n./a\n", "csh"),
        ("#!/bin/bash\n", "no program"),
    ],
)
def test_a_script_that_cannot_be_imported_is_refused(cli, text, cause):
    Path("old.sh").write_text(text)
    result = cli("import", "old.sh")
    assert result.exit_code == 2
    assert result.stdout == ""
    assert cause in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        """SHOW 'a: b' "#c" '{{ x }}' '$HOME' "it's" '' 007 "two\nlines" \\* *.sh {1..2} ~/x é\u2028 $'a\\tb'""",
        """A="x  y"; B=($A "$A"); export KEPT='$(no) {{ y }}: #'\n"""
        """SHOW $A "$A" "${B[@]}" ${B[2]} $((3 * 4)) ${U:-d} "$U" $U""",
        """export KEPT=1\nN=$(echo $KEPT 2)\nKEPT=$KEPT:$N\nmkdir -p d; cd d\n"""
        """SHOW "$N" $N "$(echo "$N" | wc -c)" ${N% *}""",
        """A=$OUTSIDE/a\nOUTSIDE=b\nif [ -d /nowhere ]; then M=1; else M=2; fi\n"""
        """false\nKEPT=3 SHOW $A $OUTSIDE $M ${1:-first}""",
        """X=(a)\n[ -d / ] && X+=(--b 'c d')\nC="--k 1"\nif [ -d / ]; then C="$C --l"; fi\nSHOW "${X[@]}" $C""",
        """mkdir -p d\ncd d && SHOW a""",
        """prepare() { export KEPT=f; }\nexport -f prepare\nbash -c 'prepare; SHOW a'""",
        """main() {\n  export KEPT=m\n  mkdir -p d\n  cd d\n  SHOW a "$@"\n}\nmain "$@" """,
        """f() { g; }\ng() { export KEPT=$LATE; }\nLATE=late\nf\nSHOW a""",
        """echo 'export KEPT=$BASE' >env.sh\nBASE=base\n. ./env.sh\nSHOW a""",
        """V=outer; export E=in\nbash -c "KEPT=\\$E; export KEPT; SHOW '$V $OUTSIDE' \\$E \\$1" name 'a b'""",
    ],
    ids=[
        "quoting",
        "arrays",
        "substitutions",
        "reassignment",
        "branches",
        "cd",
        "export -f",
        "main",
        "functions",
        "source",
        "bash -c",
    ],
)
def test_the_program_gets_what_bash_gave_it(imported, local, text):
    imported(text.replace("SHOW", f"{sys.executable} {PROGRAMS / 'show.py'}"))
    outside = {"OUTSIDE": "o", "HOME": "/home/me"}
    original = json.loads(
        subprocess.run(["bash", "old.sh"], capture_output=True, env={"PATH": "/usr/bin:/bin", **outside}).stdout
    )
    with warnings.catch_warnings(), pytest.MonkeyPatch.context() as patch:
        warnings.simplefilter("ignore")
        for name, value in outside.items():
            patch.setenv(name, value)
        run = hpckit.submit("job.yaml", site="local", probe=False).wait()
    (copy,) = (json.loads(line) for line in run.logs(0) if line.startswith('{"'))
    assert copy["args"] == original["args"]
    assert copy["cwd"] == original["cwd"]
    assert copy["env"].get("KEPT") == original["env"].get("KEPT")


def test_an_option_of_a_container_may_hold_a_variable(imported):
    job, _ = imported("apptainer -q -s -d exec --overlay $SCRATCH/env.img:ro a.sif ./a")
    assert job["container"]["options"] == ["--overlay", "${SCRATCH}/env.img:ro"]


def test_a_variable_that_is_exported_already_needs_no_export(imported):
    assert imported("TMPDIR=/fast\nsrun ./a")[0]["env"] == {"TMPDIR": "/fast"}


def test_a_pattern_that_the_script_did_not_expand_is_flagged(imported):
    assert "`set -f` kept bash" in imported("set -f\nsrun ./a *.txt")[1]
    assert "`set -f`" not in imported("srun ./a *.txt")[1]
