"""Odd but ordinary programs, for test_no_harm.py. Each can call `log(step)`, which does nothing without hpckit."""

import textwrap
from dataclasses import dataclass, field

HELPER = """
from time import sleep
try:
    import hpckit
except ImportError:
    hpckit = None

def log(step, **more):
    if hpckit:
        hpckit.log(step, seen=1, **more)

def wait_for_a_tick():
    sleep(0.7)
"""


@dataclass
class Program:
    source: str
    steps: tuple = (1,)  # of the rows that its run must have
    exit_code: int = 0
    raises: bool = False
    buffered: bool = False  # runs as one rank of a job so large that rows are held back
    flags: tuple = ()
    since: tuple = (3, 8)
    beside: dict = field(default_factory=dict)

    @property
    def files(self):
        header = "import os, sys\nfrom helper import log, wait_for_a_tick\n"
        return {"main.py": header + textwrap.dedent(self.source), "helper.py": HELPER, **self.beside}


DESCRIPTORS = {
    "closerange": Program(
        """
        log(1)
        os.closerange(3, 4096)
        files = [open(f"own{number}", "w") for number in range(4)]
        log(2)
        for file in files:
            file.close()
        """,
        steps=(1, 2),
    ),
    "dup2 over every descriptor": Program(
        """
        log(1)
        own = os.open("own", os.O_WRONLY | os.O_CREAT)
        for number in range(own + 1, 1000):
            os.dup2(own, number)
        log(2)
        if not os.fork():
            os._exit(sum(os.write(number, b".") for number in range(own, 1000)) != 1000 - own)
        print(os.wait()[1])
        """,
        steps=(1, 2),
    ),
    "descriptor numbers": Program("log(1); print(os.pipe())"),
    "closed stdout": Program(
        """
        os.close(1)
        log(1)
        try:
            os.write(1, b"into the void\\n")
        except OSError as error:
            print(error, file=sys.stderr)
        """
    ),
    "closed stderr": Program("sys.stderr.close(); log(1, note='no number')"),
    "few descriptors": Program(
        """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16))
        log(1)
        held = []
        try:
            while True:
                held.append(os.dup(0))
        except OSError:
            log(2)
        print(len(held))
        os.closerange(3, 16)
        """,
        steps=(1, 2),
    ),
    "daemon": Program(
        """
        log(1)
        reading, writing = os.pipe()
        if os.fork():
            os.close(writing)
            sys.exit(len(os.read(reading, 1)))
        os.setsid()
        if os.fork():
            os._exit(0)
        directory = os.getcwd()
        os.chdir("/")
        log(2)
        os.closerange(writing + 1, 4096)
        with open(directory + "/own", "w"), open(directory + "/other", "w"):
            log(3)
        """,
        steps=(1, 2, 3),
    ),
}

THREADS = {
    "joins all threads": Program(
        """
        import threading
        log(1)
        wait_for_a_tick()
        print(threading.active_count())
        for thread in threading.enumerate():
            if thread is not threading.current_thread():
                thread.join(5)
                print(thread.name)
        """
    ),
    "traces new threads": Program(
        """
        import threading
        called = []
        threading.setprofile(lambda *event: called.append(1))
        log(1)
        wait_for_a_tick()
        print(len(called))
        """
    ),
    "sigwait": Program(
        """
        import signal, time
        log(1)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        os.kill(os.getpid(), signal.SIGHUP)
        time.sleep(0.1)
        print(signal.sigwait([signal.SIGHUP]), signal.pthread_sigmask(signal.SIG_BLOCK, []))
        """
    ),
    "fork": Program(
        """
        import threading
        log(1)
        for _ in range(3):
            os.fork() or os._exit(0)
            os.wait()
        done = threading.Event()
        threading.Thread(target=done.wait).start()
        import warnings
        with warnings.catch_warnings(record=True) as due:
            os.fork() or os._exit(0)
        print([(each.filename, each.lineno) for each in due])
        done.set()
        """
    ),
    "rows are still written after a fork": Program(
        """
        log(1)
        os.fork() or os._exit(0)
        log(2)
        wait_for_a_tick()
        import posix
        posix._exit(0)
        """,
        steps=(1, 2),
        buffered=True,
    ),
}

HANDLED = "try:\n    1 / 0\nexcept ZeroDivisionError:\n    {}\nlog(1)\n"
ERRORS = {
    "the hook is the default": Program("log(1); print(sys.excepthook is sys.__excepthook__, sys.excepthook)"),
    "handled error given to the hook": Program(HANDLED.format("sys.excepthook(*sys.exc_info())")),
    "handled error kept for pdb": Program(
        HANDLED.format(
            "sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info(); sys.excepthook(*sys.exc_info())"
        )
    ),
    "error in an embedded console": Program(
        """
        import code
        log(1)
        sys.excepthook = lambda *error, usual=sys.excepthook: usual(*error)
        code.InteractiveInterpreter().runsource("1 / 0")
        code.InteractiveInterpreter().runsource("1 +* 0")
        """
    ),
    "uncaught, through finally and raise": Program(
        """
        log(1)
        sys.excepthook = lambda kind, error, trace: print("sorry:", error)
        try:
            with open("own", "w"):
                try:
                    1 / 0
                finally:
                    print("tidying")
        except Exception:
            raise
        """,
        exit_code=1,
        raises=True,
    ),
    "uncaught, with a hook that leaves at once": Program(
        "log(1); sys.excepthook = lambda *error: os._exit(3); 1 / 0", exit_code=3, raises=True
    ),
    "a hook that forgives": Program(
        """
        log(1)
        def forgive(*error, usual=sys.excepthook):
            usual(*error)
            sys.exit(0)
        sys.excepthook = forgive
        1 / 0
        """
    ),
    "traceback through a watched function": Program(
        "import subprocess; log(1); subprocess.Popen(['true']).wait(bad=1)", exit_code=1, raises=True, since=(3, 11)
    ),
    "a signal handler raises inside the probe": Program(
        """
        import signal, subprocess
        def expire(*args):
            raise TimeoutError
        signal.signal(signal.SIGALRM, expire)
        class Child(subprocess.Popen):
            def __setattr__(self, name, value):
                if "hpckit" in name:  # a way to have the signal arrive at that very moment
                    signal.raise_signal(signal.SIGALRM)
                super().__setattr__(name, value)
        log(1)
        try:
            Child(["true"]).wait()
            if "HPCKIT_RECORD" not in os.environ:
                signal.raise_signal(signal.SIGALRM)
        except TimeoutError:
            print("timed out")
        """
    ),
}

AGAIN = "[sys.executable, '-c', 'from helper import log; log(2)']"
EXECS = {
    f"os.{call.partition('(')[0]}": Program(f"log(1); words = {AGAIN}; os.{call}", steps=(1, 2), buffered=True)
    for call in ("execv(words[0], words)", "execlpe('env', 'env', *words, os.environ)")
} | {
    "the successor fails": Program(
        "log(1); os.execv(sys.executable, [sys.executable, '-c', 'import os; os.close(2); 1 / 0'])",
        exit_code=1,
        raises=True,
    ),
    "exec that fails": Program(
        """
        log(1)
        open("own", "w").close()
        os.chmod("own", 0o700)
        try:
            os.execv("own", ["own"])
        except OSError as error:
            print(error)
        log(2)
        os._exit(0)
        """,
        steps=(1, 2),
        buffered=True,
    ),
}

PATCHES = {
    "built-ins stay built-ins": Program(
        """
        import copy, inspect, pickle
        log(1)
        class Holder:
            leave = os._exit
        for function in (os._exit, os.execv, os.fork, sys.exit, sys.excepthook):
            print(function, pickle.loads(pickle.dumps(function)) is function is copy.deepcopy(function))
        print(inspect.signature(os.execve), os.execve in os.supports_fd, flush=True)
        Holder().leave(0)
        """
    ),
    "mocks": Program(
        """
        from unittest import mock
        from contextlib import ExitStack
        names = "time.time time.monotonic time.sleep builtins.open os.open os.write os.listdir os.getpid".split()
        with ExitStack() as stack:
            mocks = [stack.enter_context(mock.patch(name)) for name in names]
            log(1)
            wait_for_a_tick()
        print([each.call_count for each in mocks])
        """
    ),
    "green threads": Program(
        """
        import _thread, threading
        started = []
        _thread.start_new_thread = threading.Thread.start = lambda *args: started.append(1)
        log(1)
        print(started)
        """
    ),
    "warnings are errors": Program("import subprocess; log(1); subprocess.run('true')", flags=("-Xdev", "-Werror")),
    "stacklevel": Program(
        """
        import multiprocessing, warnings
        log(1)
        multiprocessing.Process(target=warnings.warn, args=("look", UserWarning, 2)).run()
        """
    ),
    "a module named like a standard one": Program(
        "import tokenize, json; log(1); print(tokenize.MINE, json.MINE)",
        beside={"tokenize.py": "MINE = 1", "json/__init__.py": "MINE = 2"},
    ),
    "a finder that imports": Program(
        """
        import importlib.machinery as machinery
        class Lazy:
            def find_spec(self, name, path, target=None):
                if name == "own":
                    import subprocess
        sys.meta_path.insert(sys.meta_path.index(machinery.PathFinder), Lazy())
        import own
        log(1)
        """,
        beside={"own.py": "print('found')"},
    ),
}

PROGRAMS = DESCRIPTORS | THREADS | ERRORS | EXECS | PATCHES
