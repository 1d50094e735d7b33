"""The rules of `hpckit lint`, one module a subject. docs/lint.md shows each with a wrong and a right example."""

from collections.abc import Iterator

from hpckit.scripts.rules import agents, environment, header, rendezvous, site, steps, text
from hpckit.scripts.rules.problem import Problem
from hpckit.scripts.script import Script
from hpckit.scripts.sites import Sites

RULE_IDS = (
    *("missing-shebang", "crlf-line-endings", "unicode-character", "unterminated-quote", "syntax-error", "not-checked"),
    *("directive-after-command", "variable-in-directive", "malformed-directive", "space-in-directive"),
    *("mem-without-unit", "conda-not-initialised", "no-gpu-requested"),
    *("launcher-per-task", "standalone-multinode", "nnodes-mismatch", "nproc-gpu-mismatch", "python-after-torchrun"),
    *("master-addr-localhost", "master-addr-nodelist", "missing-master-addr", "rank-expanded-early"),
    *("missing-srun", "srun-wraps-mpirun", "mpiexec-capital-n", "mpi-ranks-exceed-tasks", "missing-wait"),
    *("site-node-shape", "site-partition", "site-limit", "site-option"),
)
# In the order in which a job would meet the mistakes.
_RULES = (
    *(text.first_line, text.line_endings, text.pasted_characters),
    *(header.late_directives, header.refused_directives, header.misspelt_directives, header.memory_units),
    *(text.syntax, environment.conda_hook, steps.missing_srun, steps.mpi_counts),
    *(agents.agent_counts, agents.python_as_script, rendezvous.master_address, rendezvous.early_rank),
    steps.missing_wait,
)


def find_problems(script: Script, sites: Sites) -> Iterator[Problem]:
    for rule in _RULES:
        yield from rule(script)
    yield from environment.no_gpu(script, sites)
    if sites.chosen:
        yield from site.against_site(script, sites.chosen)
