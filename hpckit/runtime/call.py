"""Run as a script by each rank of a job that is a function: calls it, and keeps what it returns or raises.

To multiprocessing this file is the user's script: its workers look here for the functions and classes that they are
given. So the names that it defines are ones that no script is likely to have.
"""

import ast
import contextlib
import importlib.util
import json
import os
import pickle
import runpy
import sys
import traceback
from typing import Any

_FOLDER = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "function")
_RESULT = os.environ.get("HPCKIT_RECORD", "") + ".result.pkl"  # now, as the function may clear the environment
_open_record = runpy.run_path(os.path.join(os.path.dirname(__file__), "record_files.py"))["open_record"]
_script_helpers: "dict[str, Any] | None" = None


def _call_submitted_function() -> None:
    with open(os.path.join(_FOLDER, "python.json")) as file:
        origin = json.load(file)
    if list(sys.version_info[:2]) != origin["version"]:
        theirs, ours = (".".join(map(str, version[:2])) for version in (origin["version"], sys.version_info))
        raise RuntimeError(
            f"the function comes from Python {theirs}, and the job has {ours}; a function cannot travel between them. "
            f"Activate a Python {theirs} in `setup`, or submit from {ours}."
        )
    sys.path[:1] = [os.getcwd(), *origin["path"]]
    cloudpickle = _load_cloudpickle()
    try:
        function, args, keywords, objects = _load_submitted_call()
        point = int(os.environ.get("HPCKIT_POINT", 0))
        value = function(*args, **(keywords[point] if point < len(keywords) else _keywords_of_planned_point(objects)))
        _keep_result_of_rank(cloudpickle.dumps({"value": value}))
    except Exception as error:
        with contextlib.suppress(Exception):  # not every exception can be pickled
            _keep_result_of_rank(cloudpickle.dumps({"error": error, "traceback": traceback.format_exc()}))
        raise


def _keywords_of_planned_point(objects: "dict[str, dict[str, Any]]") -> "dict[str, Any]":
    """Return the arguments of a point that is known only as text: it follows another, or was added later.

    `objects` has each name that the function takes, with the objects that were given for it, by their text.
    """
    plan: dict[str, Any] = {}
    for name in ("plan.json", "point.json"):
        with open(os.path.join(os.environ["HPCKIT_RUN_DIR"], name)) as file:
            plan.update(json.load(file))
    texts = {"after_dir": plan["after_dir"], **plan["params"]}
    return {name: _object_for_text(texts[name], given) for name, given in objects.items() if name in texts}


def _object_for_text(text: str, given: "dict[str, Any]") -> Any:
    if text in given:
        return given[text]
    if given and all(isinstance(each, str) for each in given.values()):
        return text
    if given and all(isinstance(each, os.PathLike) for each in given.values()):
        return type(next(iter(given.values())))(text)
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError, TypeError):
        return text


def __getattr__(name: str) -> Any:
    """Return a function or class of the user's script. A spawned worker loads them when it first needs one."""
    if _script_helpers is None and not name.startswith("__"):
        _load_cloudpickle()
        _load_submitted_call()
    if _script_helpers and name in _script_helpers:
        return _script_helpers[name]
    raise AttributeError(f"the submitted function does not refer to '{name}' of its script")


def _load_submitted_call() -> Any:
    global _script_helpers
    _script_helpers = {}
    with open(os.path.join(_FOLDER, "call.pkl"), "rb") as packed:
        unpickler = pickle.Unpickler(packed)  # one for both pickles, as the second refers to the first's objects
        call = unpickler.load()
        _script_helpers = unpickler.load()
    return call


def _load_cloudpickle() -> Any:
    spec = importlib.util.spec_from_file_location("cloudpickle", os.path.join(_FOLDER, "cloudpickle", "__init__.py"))
    if spec is None or spec.loader is None:
        raise ImportError(f"{_FOLDER} has lost its cloudpickle")
    module = sys.modules["cloudpickle"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _keep_result_of_rank(packed: bytes) -> None:
    with open(_RESULT + ".part", "wb", opener=_open_record) as file:
        file.write(packed)
    os.replace(_RESULT + ".part", _RESULT)


if __name__ == "__main__":
    _call_submitted_function()
