"""The notebooks in docs/, and waiting in a cell, in a real kernel."""

import os
import sys
from pathlib import Path

import nbformat
import pytest
from harness import ROOT, eventually, exhaustive
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

import hpckit

# Words that a notebook's outputs must hold, and how many plots.
SHOWN = {
    "explore": (["completed  step", "verdict: pass", "straggler: rank 1 on"], 2),
    "compare": (["curves: identical", "curves: different", "0.005"], 2),
    "sweep": (["3 completed", "point 2 (lr=1)", "verdict: fail"], 3),
    "table": (["test.accuracy.mean", "different", "curves: identical"], 1),
}


@pytest.fixture(autouse=True)
def _own_kernel(monkeypatch, tmp_path_factory):
    """This Python, whatever kernels and settings the user has."""
    home = tmp_path_factory.mktemp("jupyter")
    for name in ("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def read(name):
    return nbformat.read(ROOT / "docs" / f"{name}.ipynb", as_version=4)


def test_all_notebooks_are_run_and_stored_without_outputs():
    assert {path.stem for path in (ROOT / "docs").glob("*.ipynb")} == set(SHOWN)
    assert not any(cell.get("outputs") or cell.get("execution_count") for name in SHOWN for cell in read(name).cells)


@pytest.mark.torch
@pytest.mark.parametrize("name", ["explore", exhaustive("compare"), exhaustive("sweep"), exhaustive("table")])
def test_a_notebook_runs(name):
    notebook = NotebookClient(read(name), timeout=300).execute()
    nbformat.write(notebook, "executed.ipynb")  # to look at after a failure
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if "Warning" in output.get("text", "")] == []
    text = "\n".join(output.data["text/plain"] for output in outputs if "data" in output)
    assert [words for words in SHOWN[name][0] if words not in text] == [], text
    assert sum("image/png" in output.get("data", ()) for output in outputs) == SHOWN[name][1]


@pytest.mark.slow
def test_an_interrupted_wait_leaves_the_job_running_and_its_tables_growing():
    program = "import hpckit, time\nfor step in range(1, 3000): hpckit.log(step, loss=1 / step); time.sleep(0.1)"
    manager, client = start_new_kernel()
    lines = []

    def interrupt_once_it_trains(message):
        if text := message["content"].get("data", {}).get("text/plain"):
            lines.append((message["msg_type"], text))
            if sum("loss" in text for _, text in lines) == 1 and "loss" in text:
                manager.interrupt_kernel()

    try:
        cell = f"import hpckit; hpckit.submit(args=['python', '-c', {program!r}], site='local', run_dir='run').wait()"
        reply = client.execute_interactive(cell, output_hook=interrupt_once_it_trains, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    run = hpckit.load("run")
    try:
        assert reply["content"]["ename"] == "KeyboardInterrupt"
        assert [kind for kind, _ in lines] == ["display_data", *["update_display_data"] * (len(lines) - 1)]
        assert "running  step" in lines[-1][1]
        assert "the job keeps running" in lines[-1][1]
        steps = len(run.metrics)
        assert eventually(lambda: len(run.metrics) > steps and len(run.curve) > steps)
        assert run.state == "running"
    finally:
        run.cancel()
