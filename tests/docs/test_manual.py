"""The manual builds, and says what the code does. test_examples and test_public_surface hold more of it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import CENTRES, ROOT
from manual import PAGES, name_of, page, prose

from hpckit.cli import main


def test_the_manual_builds_with_every_command():
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", Path("site").absolute()]
    result = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    commands, index = (Path(f"site/{name}.html").read_text() for name in ("commands", "index"))
    assert [name for name in main.commands if f'id="hpckit-{name}"' not in commands] == []
    assert "--ranks-per-node N" in commands
    assert "csv|json|parquet</code>" in commands
    assert Path("site", re.search(r'<img src="(.*?)"', index)[1]).is_file()


@pytest.mark.parametrize("source", PAGES, ids=name_of)
def test_links_lead_somewhere_in_the_repository(source):
    for target, anchor in re.findall(r"\]\(([\w./+-]*)(?:#([\w-]+))?\)", prose(source)):
        path = source.parent / target if target else source
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(path))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_page_can_be_reached_from_the_readme():
    reached, unread = set(), [ROOT / "README.md"]
    while unread:
        source = unread.pop()
        reached.add(source)
        linked = {(source.parent / target).resolve() for target in re.findall(r"\]\(([\w./+-]+\.md)", prose(source))}
        unread += linked - reached
    assert set(PAGES) - reached == set()


@pytest.mark.parametrize("name", ["architecture", "contributing"])
def test_the_files_that_a_newcomer_is_sent_to_exist(name):
    paths = {
        path for path in re.findall(r"`([\w.]+/[\w./-]*)`", page(name)) if not re.search("NAME|^attempts/|^site/", path)
    }
    assert paths
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "hpckit" / path).exists()] == []


def test_every_centre_is_listed():
    assert [name for name in CENTRES if f"`{name}`" not in page("sites")] == []
