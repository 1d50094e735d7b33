"""A secret that is a parameter shows neither in a sweep's labels nor in the `runs` table."""

import pytest
from made_up import MadeUpRun
from tokens import HEX, OTHER_HEX

import hpckit


@pytest.mark.slow
def test_the_points_of_a_sweep(cli):
    grid = {"params.k": [HEX, OTHER_HEX], "params.lr": [0.5]}
    command = "false --token {{ k }} --lr {{ lr }}"
    sweep = hpckit.submit(site="local", ranks=1, command=command, params={"k": "", "lr": 1}, sweep=grid).wait()
    commands = (["status"], ["status", "--json"], ["check"], ["check", "--json"], ["collect", "--table", "runs"])
    shown = [*(cli(*words, sweep.path).output for words in commands), str(sweep._repr_mimebundle_())]
    assert "k=[hidden] lr=0.5" in shown[0]
    assert [text for text in shown if HEX[:10] in text or OTHER_HEX[:10] in text] == []


def test_the_runs_table_in_python():
    MadeUpRun("runs/a", params={"api_key": HEX, "lr": 0.5}).all_ranks().end()
    assert hpckit.runs()[["params.api_key", "params.lr"]].to_numpy().tolist() == [["[hidden]", 0.5]]
