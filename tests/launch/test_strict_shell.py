"""What counts as a failure in `setup` and `command`, in a real bash."""

import subprocess
from pathlib import Path

import pytest
from harness import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from hpckit import HpckitWarning
from hpckit.launch.script.strict_shell import strict


def run(text):
    Path("script.sh").write_text(f"{strict(text)}\n")
    helpers = ROOT / "hpckit/runtime/shell/strict.sh"
    prepare = f'. "{helpers}"; HPCKIT_RECORD=record; : >record.log; hpckit_prepare_command "$0"; . "$0"'
    result = subprocess.run(["bash", "-c", prepare, "./script.sh"], capture_output=True, text=True, timeout=30)
    return result.returncode, result.stdout


THREE = "sh -c 'exit 3'"


@pytest.mark.parametrize(
    "line",
    [
        THREE,
        f"{THREE} | tee log",
        f"{THREE} 2>&1 | cat | tee log >/dev/null",
        f"{THREE} |& tee log && echo went on",
        f"{THREE} | grep loss && echo went on",
        f"true && {THREE} > out && echo went on",
        f"{THREE}&&echo went on",
        f"{THREE} &&\n  # why\n  echo went on",
        f"{THREE} \\\n  && echo went on",
        f"false || {THREE} && echo went on",
        f"[ -d . ] && {THREE} && echo went on",
        f"[ -d . ] && {THREE}",
        f"({THREE}; echo went on) && echo went on",
        f"{{ {THREE}; echo went on; }} | tee log",
        f"for n in 1 2; do {THREE} | cat; done",
        f"if true; then {THREE} && echo went on; fi",
        f"case x in x) {THREE} && echo went on;; esac",
        f"train() {{ {THREE} | tee log; echo went on; }}; train",
        f"train() {{ {THREE} && echo went on; echo went on; }}; train",
        "sh <<E | tee log\nexit 3\nE",
        "sh <<E && echo went on\nexit 3\nE",
        f"D=$({THREE})",
        f"D=$({THREE} | cat)",
        f"D=$({THREE}; echo went on)",
        f"{THREE} | cat | cat\necho went on 2>/dev/null",
        f"{THREE} | cat | cat # why\n\necho went on 2>/dev/null",
        "CMD='sh three.sh'; echo exit 3 >three.sh\n$CMD && echo went on",
        f"train() {{ {THREE}; echo went on; }}; train && echo went on",
        f"train() {{ {THREE}; grep -q x log; }}; train && echo went on",
        f"true & wait $!; {THREE} & true & wait",
        f"{THREE} & A=$!; true & wait $A $!",
        f"{THREE} | grep -v warning",
        "sh -c 'echo loss; exit 3' | grep -q loss",
        f"for try in 1 2; do {THREE} && break; sleep 0; done",
        f"echo 'set +e' >env.sh; source env.sh; {THREE}",
        f"""echo "[ -d . ] && {THREE}" >env.sh; source env.sh""",
        f"{THREE} & true & wait",
        f"{THREE} | cat &\nwait",
        f"set +e; false; set -e; {THREE} | cat",
    ],
)
def test_a_failure_ends_the_script_with_its_exit_code(line):
    assert run(f"{line}\necho went on") == (3, "")


@pytest.mark.parametrize(
    "line",
    [
        "cd /no/such && export CONFIG=big",
        "export D=$(cat missing)",
        'export D="$(cat missing)/$(echo b)"',
        "declare D=`cat missing`",
        "D=$(cat missing) E=$(true)",
        "echo --data $(cat missing)",
        "D=$(cat missing) echo went on",
        "echo ${UNSET:-$(cat missing)}",
        "for each in $(cat missing); do :; done",
        "f() { local D=$(cat missing); }; f",
        "[ -f missing ]",
        "source missing",
        "echo a | grep -q b",
        "export LR=$(grep lr /dev/null | cut -c1)",
        "[ -f missing ] && [ -d . ]",
    ],
)
def test_a_failure_that_bash_would_ignore(line):
    status, printed = run(f"{line}\necho went on")
    assert status in (1, 127)
    assert printed == ""


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        (f"{THREE} || true", ""),
        (f"{THREE} | tee log || echo $?", "3\n"),
        (f"{THREE} && echo no || echo handled", "handled\n"),
        (f"{{ {THREE} && echo no; }} || true", ""),
        (f"if {THREE} | tee log; then echo no; else echo handled; fi", "handled\n"),
        (f"while {THREE} && true; do echo no; done", ""),
        (f"set +e; {THREE} && echo no; {THREE} | cat; echo $(false)", "\n"),
        (f"f() {{ {THREE} && echo no; }}; f || echo handled", "handled\n"),
        (f"{THREE} &", ""),
        ("sleep 20 & kill $!; wait", ""),
        (f"{THREE} & wait $! || echo handled", "handled\n"),
        ("sleep 20 & kill -9 $!; wait $!", ""),
        ("[ -f x ] && echo no &\nwait", ""),
        ("sleep 0.2 & (true & true & wait); echo a | while read -r x; do true & wait; done", ""),
        ("sleep 100 >/dev/null 2>&1 & P=$!; disown; true & wait; kill $P", ""),
        ("env | grep ^NO_SUCH; echo a | grep -v a | sort; N=$(echo a | grep -c b); echo $N", "0\n"),
        ("echo a | grep b || echo none", "none\n"),
        ('for try in 1 2 3; do sh -c "exit $((try < 2))" && break; done; echo $try', "2\n"),
        ("for n in 1; do false && continue; echo $n; done", "1\n"),
        ("ls *.pt >/dev/null 2>&1 && echo no", ""),
        ("n=0; ((n++)); echo $n", "1\n"),
        ("load() { [ -f x ] && source x; }; load", ""),
        ("ready() { [ -f x ] && cat x; }; if ready; then echo no; fi", ""),
        ("printf 'A=1\\n[ -f x ] && . x\\n' >env.sh; source env.sh", ""),
        ("yes | head -1", "y\n"),
        ("yes | cat | head -1 && echo next", "y\nnext\n"),
        ("while :; do echo y; done | head -1", "y\n"),
        ("echo $(seq 1000000 | head -1)", "1\n"),
        ("[ -f x ] && source x", ""),
        ("[[ -f x ]] && cd /no/such && source x", ""),
        ("test -f x 2>/dev/null && source x", ""),
        ("((0)) && echo no", ""),
        ("! true && echo no", ""),
        ("command -v nothing >/dev/null && nothing", ""),
        ("DEBUG=false; $DEBUG && echo no", ""),
        ("echo a | grep -q b && echo no", ""),
        ("{ [ -f x ] || [ -f y ]; } && echo no", ""),
        ("is_main() { [ 1 = 0 ]; }; is_main && echo no", ""),
        ("for f in x y; do [ -f $f ] && cat $f; done | sort", ""),
        ("([ -f x ] && echo no)", ""),
        ("[ -f x ] && cat <<E\nno\nE", ""),
        ('A=$([ -f x ] && echo --resume); echo "a$([ -f x ] && echo --resume)b"', "ab\n"),
        ("export D=$(cat missing || echo default); echo $D", "default\n"),
        ("export D=$(cat missing) || true", ""),
        ('[ "$(cat missing)" = x ] && echo no', ""),
        ("echo $(echo a b) `echo c` `echo d` $(($(echo 2) * 2))", "a b c d 4\n"),
        ("""echo 'a | b && $(c)' "d | e" \\| # f && g""", "a | b && $(c) d | e |\n"),
        ("cat <<'E'\na | b && $(c)\nE", "a | b && $(c)\n"),
        ("f() { echo a | cat; }; export -f f; bash -c f", "a\n"),
        ("set -u; x=($(echo a b)); echo ${#x[@]} é | cat", "2 é\n"),
    ],
)
@pytest.mark.parametrize("last", [False, True])
def test_what_only_looks_like_a_failure(line, printed, last):
    assert run(line if last else f"{line}\necho end") == (0, printed if last else f"{printed}end\n")


@pytest.mark.parametrize("code", [0, 3])
def test_an_exit_trap_runs_to_its_end_and_keeps_the_exit_code(code):
    assert run(f"trap 'echo $?; false; echo copied' EXIT; sh -c 'exit {code}'") == (code, f"{code}\ncopied\n")


def test_the_line_that_failed_is_recorded():
    run("true\nf() { false; }\nf && true\ntrue")
    assert '"line":3,' in Path("record.jsonl").read_text()


def test_text_that_does_not_parse_is_left_alone_with_a_warning():
    with pytest.warns(HpckitWarning, match="cannot follow the shell syntax"):
        assert strict("if then && 'a | b'") == "set -o pipefail; if then && 'a | b'"


# A command that prints its number and exits with a code, or a test. `expected` says what the manual promises.
pipelines = st.lists(st.sampled_from([0, 0, 0, 3]), min_size=1, max_size=3) | st.booleans()
chains = st.tuples(
    st.lists(st.tuples(pipelines, st.sampled_from(["&&", "||"])), max_size=3), st.sampled_from([0, 0, 4])
)


def expected(script):
    ran = []
    for row, (operands, last) in enumerate(script):
        status, skipped = 0, False
        for column, (operand, operator) in enumerate([*operands, ([last], None)]):
            if not skipped and isinstance(operand, bool):
                status = int(not operand)
            elif not skipped:
                ran.append(f"{row}.{column}\n")
                status = next(filter(None, operand), 0)
                if status and all(later == "&&" for _, later in operands[column:]):
                    return status, "".join(ran)
            skipped = bool(status) == (operator == "&&")
    return 0, "".join(ran)


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(chains, min_size=1, max_size=3), st.sampled_from(["", " 2>/dev/null", " <<<x"]), st.sampled_from(";\n"))
def test_any_chain_of_pipelines_and_tests(script, redirect, separator):
    def spell(operand, name):
        if isinstance(operand, bool):
            return f"[ a = {'ba'[operand]} ]"
        *first, last = operand
        return " | ".join([*(f"(exit {code})" for code in first), f"sh -c 'echo {name}; exit {last}'{redirect}"])

    lines = (
        " ".join(
            f"{spell(each, f'{row}.{column}')} {then}" for column, (each, then) in enumerate([*operands, ([last], "")])
        )
        for row, (operands, last) in enumerate(script)
    )
    assert run(separator.join(lines)) == expected(script)
