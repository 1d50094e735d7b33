"""Attaches the probe when a job's Python starts, then hands over to any other sitecustomize.

Every Python under the rank wrapper runs this file, so it has to parse on versions too old for the probe.
"""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _execute(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec is not None and spec.loader is not None:
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


def _uncover_programs_modules(ours: "set[str]") -> None:
    """Forget what we imported under a name that a file beside the program has too, such as `tokenize.py`."""
    script = getattr(sys, "argv", [""])[0]
    try:
        directory = os.path.dirname(os.path.realpath(script)) if os.path.isfile(script) else os.getcwd()
        beside = set(os.listdir(directory))
    except OSError:
        return
    for name in ours:
        top = name.partition(".")[0]
        is_package = top in beside and os.path.isfile(os.path.join(directory, top, "__init__.py"))
        if top in ours and (is_package or top + ".py" in beside) and top not in sys.builtin_module_names:
            del sys.modules[name]


def _attach() -> None:
    package = os.path.dirname(os.path.realpath(_HERE))
    before = set(sys.modules)
    _execute(importlib.util.spec_from_file_location("_hpckit_runtime", os.path.join(package, "__init__.py")))
    importlib.import_module("_hpckit_runtime.attach").attach()
    _uncover_programs_modules(set(sys.modules) - before)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
if sys.version_info >= (3, 8) and "_hpckit_runtime" not in sys.modules:
    # Thousands of ranks that each write bytecode into one directory would queue for its lock.
    _usual = sys.dont_write_bytecode
    sys.dont_write_bytecode = _usual or os.environ.get("RANK", os.environ.get("NODE_RANK", "0")) != "0"
    try:
        _attach()
    except Exception as error:
        sys.stderr.write("hpckit: the probe did not start: " + repr(error) + "\n")
    sys.dont_write_bytecode = _usual
_execute(importlib.machinery.PathFinder.find_spec("sitecustomize"))
