"""Writes a commented profile from a survey of a cluster."""

import datetime
import json
import re
from collections.abc import Mapping
from typing import Any

import jinja2

from hpckit.model.search_path import render_template


def render_profile(facts: Mapping[str, Any]) -> str:
    # Login nodes differ in their numbers.
    login_nodes = re.sub(r"\d+(?=\.|$)", "*", facts["host"], count=1)
    today = datetime.date.today()
    return render_template("profile.yaml.j2", _add_filters, **facts, login_nodes=login_nodes, today=today)


def _add_filters(environment: jinja2.Environment) -> None:
    environment.filters["yaml"] = _flow


def _flow(value: Any) -> str:
    """On one line, with only the keys that say something."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(exclude_defaults=True)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    plain = isinstance(value, str) and re.fullmatch(r"(?!null$)\w[\w.-]*", value, re.IGNORECASE)
    return value if plain else json.dumps(value)
