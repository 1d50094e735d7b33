"""Recognises the tables and reports that hpckit wrote, by their content."""

import os
import re
from typing import Literal

OutputKind = Literal["table", "report"]

REPORT_MARK = "<!-- written by hpckit report -->"
_START_BYTES = 2048
_FIRST_COLUMNS = (
    "run,attempt,rank,source,split,epoch,step,timestamp,loss",  # metrics
    "run,step,elapsed_s,samples,loss,global_samples_per_s",  # curve
    "run,attempt,rank,local_rank,node_rank,host,pid",  # ranks
    "run,site,state,nodes,world_size,verdict,job_id",  # runs
)
_JSON_KEY = re.compile(r'(?:^\[\{|, )"(\w+)": ')


def output_kind(path: str | os.PathLike[str]) -> OutputKind | None:
    """What `collect` or `report` wrote into this regular file. None if it is anyone else's, or cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            start = file.read(_START_BYTES).decode("latin-1")
    except OSError:
        return None
    if start == "[]\n" or _columns(path, start).startswith(_FIRST_COLUMNS):
        return "table"
    return "report" if start.lstrip().startswith("<") and REPORT_MARK in start else None


def _columns(path: str | os.PathLike[str], start: str) -> str:
    """The first column names of a table in any of the three formats, joined as in a CSV header."""
    if start.startswith("[{"):
        return ",".join(_JSON_KEY.findall(start))
    if not start.startswith("PAR1"):
        return start
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with open(path, "rb") as file:
            return ",".join(pq.read_schema(file).names)
    except (OSError, pa.ArrowException):
        return ""
