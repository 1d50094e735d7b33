"""The manual's pages, and the examples in them."""

import re
from dataclasses import dataclass

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("jobs/*/*.md"))]
_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


@dataclass
class Block:
    language: str
    text: str
    heading: str

    @property
    def file(self):
        """The name to save it under, if its first line gives one."""
        named = re.match(r"# ([\w.]+)\n", self.text)
        return named and named[1]


def name_of(path):
    return str(path.relative_to(ROOT))


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def prose(path):
    return _FENCED.sub("", path.read_text(errors="replace"))


def blocks(path, *languages):
    text = path.read_text()
    return [
        Block(match[1], match[2], ["", *re.findall(r"(?m)^## (.*)", text[: match.start()])][-1])
        for match in _FENCED.finditer(text)
        if match[1] in languages
    ]
