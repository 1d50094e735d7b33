"""The options that sbatch and srun know, from Slurm 20.11 to 25.11, and how sbatch reads them from `#SBATCH` lines."""

import difflib
import re
from collections import deque
from dataclasses import dataclass

_SHARED_VALUES = """
    account acctg-freq bb bbf begin chdir cluster cluster-constraint clusters comment constraint container container-id
    core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot dependency distribution error
    exclude export extra extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres
    gres-flags hint input job-name licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus
    network nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket
    ntasks-per-tres open-mode output partition power prefer priority profile qos reservation resources segment signal
    sockets-per-node switches tasks-per-node thread-spec threads-per-core time time-min tmp tres-bind tres-per-task uid
    wckey"""
_SHARED_FLAGS = """
    consolidate-segments contiguous help hold overcommit oversubscribe quiet reboot spread-job spread-segments stepmgr
    test-only usage use-min-nodes verbose version"""
_SHARED_OPTIONAL = "exclusive nice no-kill oom-kill-step propagate resv-ports"
# Options of widespread plug-ins, which may take their value after a space.
_PLUGIN_VALUES = """
    container-image container-mounts container-workdir container-name container-env container-save environment uenv view
    container-unshare image module volume"""
_PLUGIN_FLAGS = """
    container-mount-home no-container-mount-home container-remap-root no-container-remap-root container-entrypoint
    no-container-entrypoint container-entrypoint-log container-writable container-readonly"""


def _table(values: str, flags: str, optional: str) -> dict[str, str]:
    kinds = {"value": f"{_SHARED_VALUES} {values}", "flag": f"{_SHARED_FLAGS} {flags}"}
    kinds["optional"] = f"{_SHARED_OPTIONAL} {optional}"  # a value only after `=`
    return {name: kind for kind, names in kinds.items() for name in names.split()}


def _letters(pairs: str) -> dict[str, str]:
    shared = """
        A:account b:begin B:extra-node-info c:cpus-per-task C:constraint d:dependency D:chdir e:error F:nodefile G:gpus
        h:help H:hold i:input J:job-name k:no-kill L:licenses m:distribution M:clusters n:ntasks N:nodes o:output
        O:overcommit p:partition q:qos Q:quiet s:oversubscribe S:core-spec t:time v:verbose V:version w:nodelist
        x:exclude"""
    return {pair[0]: pair[2:] for pair in f"{shared} {pairs}".split()}


SBATCH = _table(
    "array batch export-file kill-on-invalid-dep wait-all-nodes wrap",
    "ignore-pbs no-requeue parsable wait",
    "get-user-env requeue",
)
SBATCH_LETTERS = _letters("a:array W:wait")
SRUN = _table(
    f"""bcast-exclude cpu-bind cpu_bind epilog het-group jobid mpi pack-group prolog relative slurmd-debug task-epilog
    task-prolog threads wait {_PLUGIN_VALUES}""",
    f"""disable-status exact label multi-prog no-allocate overlap preserve-env quit-on-interrupt unbuffered
    {_PLUGIN_FLAGS}""",
    "bcast compress immediate kill-on-bad-exit pty send-libs x11",
)
SRUN_LETTERS = _letters(
    """E:preserve-env I:immediate K:kill-on-bad-exit l:label r:relative T:threads u:unbuffered W:wait X:disable-status
    Z:no-allocate"""
)
ALIASES = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters", "cpu_bind": "cpu-bind"}
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")

_COUNT = r"\+?[0-9]+[kKmM]?", "a whole number"
_MEMORY = r"[0-9]+(?:[kKmMgGtT][bB]?)?", "a whole number and a unit, such as 1500M or 64G"
_GPUS = r"(?:[^:,\s=]+:)*[0-9]+(?:,.*)?", "a count, or TYPE:COUNT"
_FORMATS = {
    **dict.fromkeys(("ntasks", "ntasks-per-node", "cpus-per-task", "cpus-per-gpu", "ntasks-per-core"), _COUNT),
    **dict.fromkeys(MEMORY_OPTIONS, _MEMORY),
    **dict.fromkeys(("gpus", "gpus-per-node", "gpus-per-task"), _GPUS),
    "nodes": (r"[0-9][0-9kKmM,:-]*", "a count or a range"),
    "time": (r"(?i:(?:[0-9]+-)?[0-9]+(?::[0-9]+){0,2}|-1|infinite|unlimited)", "minutes, or [DAYS-]HH:MM:SS"),
}
_RETIRED = {"workdir": "chdir", "share": "oversubscribe"}
# Unlike the shell, a backslash acts inside single quotes too, and does not protect a space.
_TOKEN = re.compile(r"""(?:\\[^ \t]?|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^ \t\r\f\v#"'\\])+|["'#]""")
_QUOTING = re.compile(r"""\\(.?)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'""")


@dataclass(frozen=True)
class Directive:
    option: str
    value: str | None
    line: int


@dataclass(frozen=True)
class DirectiveError:
    """A line that sbatch rejects, or reads differently from how it was meant."""

    line: int
    reason: str
    fix: str = "write it as #SBATCH --option=value from the first column, with any remark after a #"


def completions(name: str, table: dict[str, str]) -> list[str]:
    """Return the options that `name` may stand for. As in getopt, an option's name can be abbreviated."""
    return [name] if name in table else [option for option in table if option.startswith(name)]


class Header:
    """The directives in some numbered lines, read as by src/sbatch/opt.c and then getopt over all their words."""

    def __init__(self, lines: list[tuple[int, str]]) -> None:
        self.directives: list[Directive] = []
        self.errors: list[DirectiveError] = []
        self.words: list[tuple[int, str]] = []  # each with its line
        self.heterogeneous = False
        for number, line in lines:
            if magic := re.match("#SBATCH|#SLURM(?=[ \t]+-)", line):
                self._split(number, line[magic.end() :])
        self._unread = deque(self.words)
        while self._unread:
            number, word = self._unread.popleft()
            if word.lower() in ("hetjob", "packjob"):
                self.heterogeneous = True
            elif word.startswith("--") and word != "--":
                self._long_option(number, word[2:])
            elif word.startswith("-") and word.strip("-"):
                self._short_options(number, word)
            else:
                self.errors.append(DirectiveError(number, f"'{word}' is neither an option nor an option's value"))
        self.options = {directive.option: directive for directive in self.directives}  # the last of each wins
        memory = [each for name, each in self.options.items() if name in MEMORY_OPTIONS]
        if len(memory) > 1 and not self.heterogeneous:
            reason = f"--{memory[0].option} and --{memory[1].option} exclude each other"
            self.errors.append(DirectiveError(memory[1].line, reason, "keep one of them"))

    def line(self, *names: str, default: int = 1) -> int:
        """Return the line of the first of these options that is given."""
        return next((self.options[name].line for name in names if name in self.options), default)

    def _split(self, number: int, text: str) -> None:
        for token in _TOKEN.findall(text):
            if token in ("'", '"'):
                self.errors.append(DirectiveError(number, f"a {token} is never closed"))
            word = _QUOTING.sub(lambda match: match[1] or re.sub(r"\\(.)", r"\1", match[2] or match[3] or ""), token)
            if token in ("'", '"', "#") or not word:  # an empty word ends the line too
                return
            if word.startswith(":"):
                self.errors.append(DirectiveError(number, "a word starts with a colon"))
                return
            self.words.append((number, word))

    def _long_option(self, number: int, text: str) -> None:
        name, equals, value = text.partition("=")
        matches = completions(name, SBATCH)
        if len(matches) > 1:
            self.errors.append(DirectiveError(number, f"--{name} could be --{' or --'.join(matches[:6])}"))
        elif matches and equals and SBATCH[matches[0]] == "flag":
            self.errors.append(DirectiveError(number, f"--{matches[0]} takes no value"))
        elif matches:
            self._add(number, matches[0], value if equals else None)
        elif meant := _RETIRED.get(name) or _misspelt(name):
            self.errors.append(DirectiveError(number, f"sbatch has no option --{name}; it has --{meant}"))
        elif not equals and self._unread and self._unread[0][0] == number and not self._unread[0][1].startswith("-"):
            # A site's plug-in may add the option, and only that knows whether it takes a value.
            self.directives.append(Directive(name, self._unread.popleft()[1], number))
        else:
            self.directives.append(Directive(name, value if equals else None, number))

    def _short_options(self, number: int, word: str) -> None:
        name = word[1:].partition("=")[0]
        if name in SBATCH:
            self.errors.append(DirectiveError(number, f"-{name} has one dash, so it is read as -{name[0]} and more"))
            return
        for index, letter in enumerate(word[1:], 2):
            if letter not in SBATCH_LETTERS:
                self.errors.append(DirectiveError(number, f"sbatch has no option -{letter}"))
                return
            option = SBATCH_LETTERS[letter]
            if SBATCH[option] != "flag":
                self._add(number, option, word[index:] or None)
                return
            self._add(number, option, None)

    def _add(self, number: int, option: str, value: str | None) -> None:
        """Record an option. If it needs a value and has none, take the next word."""
        if value is None and SBATCH[option] == "value":
            if not self._unread or (self._unread[0][0] != number and self._unread[0][1].startswith("-")):
                self.errors.append(DirectiveError(number, f"--{option} has no value"))
                return
            value = self._unread.popleft()[1]
        option = ALIASES.get(option, option)
        pattern, expected = _FORMATS.get(option, (".*", ""))
        if not re.fullmatch(pattern, value or ""):
            self.errors.append(DirectiveError(number, f"--{option} takes {expected}, not '{value}'"))
        self.directives.append(Directive(option, value, number))


def _misspelt(name: str) -> str | None:
    """Return the option that an unknown name is probably meant to be."""
    if name.startswith(("container-", "no-container-")):
        return None
    nearest = difflib.get_close_matches(name.lower().replace("_", "-"), SBATCH, n=1, cutoff=0.8)
    return nearest[0] if nearest else None
