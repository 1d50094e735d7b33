"""Run as a script by each rank of a job that is a function: calls it, and keeps what it returns or raises."""

import contextlib
import importlib.util
import json
import os
import runpy
import sys
import traceback
from typing import Any

_FOLDER = os.path.join(os.environ.get("HPCKIT_RUN_DIR", ""), "function")
_RESULT = os.environ.get("HPCKIT_RECORD", "") + ".result.pkl"  # now, as the function may clear the environment
_open_record = runpy.run_path(os.path.join(os.path.dirname(__file__), "record_files.py"))["open_record"]


def main() -> None:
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
        with open(os.path.join(_FOLDER, "call.pkl"), "rb") as packed:
            function, args, keywords = cloudpickle.load(packed)
        _keep(cloudpickle.dumps({"value": function(*args, **keywords[int(os.environ.get("HPCKIT_POINT", 0))])}))
    except Exception as error:
        with contextlib.suppress(Exception):  # not every exception can be pickled
            _keep(cloudpickle.dumps({"error": error, "traceback": traceback.format_exc()}))
        raise


def _load_cloudpickle() -> Any:
    spec = importlib.util.spec_from_file_location("cloudpickle", os.path.join(_FOLDER, "cloudpickle", "__init__.py"))
    if spec is None or spec.loader is None:
        raise ImportError(f"{_FOLDER} has lost its cloudpickle")
    module = sys.modules["cloudpickle"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _keep(packed: bytes) -> None:
    with open(_RESULT + ".part", "wb", opener=_open_record) as file:
        file.write(packed)
    os.replace(_RESULT + ".part", _RESULT)


if __name__ == "__main__":
    main()
