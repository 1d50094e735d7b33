"""MkDocs hooks. The pages are written to be read in the repository, and these fit them to the built manual."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parent.parent
# Pages outside docs/: their place in the repository, and in the manual.
BORROWED = {
    "README.md": "index.md",
    **{(name := str(path.relative_to(ROOT))): name for path in ROOT.glob("jobs/*/*.md")},
}
# Added here, since the directive would show as plain text in the repository.
CLICK_OPTIONS = (
    "\n::: mkdocs-click\n    :module: hpckit.cli\n    :command: main\n    :prog_name: hpckit\n    :depth: 1\n"
)
LINK = re.compile(r"\[([^\]\[]+)\]\(([\w./+-]+)(#[\w-]+)?\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for source, place in BORROWED.items():
        files.append(File.generated(config, place, abs_src_path=str(ROOT / source)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    here = page.file.src_uri
    if here == "commands.md":
        markdown += CLICK_OPTIONS
    source = next((source for source, place in BORROWED.items() if place == here), f"docs/{here}")

    def moved(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source), link[2]))
        if target not in BORROWED and not target.startswith("docs/"):
            return link[1] if (ROOT / target).exists() else link[0]  # the manual holds no source files
        place = BORROWED.get(target) or target.removeprefix("docs/")
        return f"[{link[1]}]({posixpath.relpath(place, posixpath.dirname(here) or '.')}{link[3] or ''})"

    markdown = LINK.sub(moved, markdown).replace('src="docs/', 'src="')
    # In a table, GitHub needs a bar in code escaped, and Python-Markdown would show the backslash.
    return re.sub(
        r"(?m)^\|.*", lambda row: re.sub("`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0]), markdown
    )
