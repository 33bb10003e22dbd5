"""The manual's links, and the pages that other files name."""

import os
import re
from pathlib import Path

from harness import ROOT

FOLDERS = ("bpf", "docs", "include", "integrations", "packaging", "scripts", "tests", "userspace")
GENERATED = {"node_modules", "dist", "__pycache__"}


def source_files():
    yield from ROOT.glob("*.md")
    for top in FOLDERS:
        for folder, subfolders, names in os.walk(ROOT / top):
            subfolders[:] = set(subfolders) - GENERATED
            yield from (Path(folder, name) for name in names)


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


PAGES = [path for path in source_files() if path.suffix == ".md"]


def test_every_link_resolves():
    broken = [
        f"{page}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_every_page_can_be_reached_from_the_readme():
    reached = [ROOT / "README.md"]
    for page in reached:
        reached += {target for target, _ in links(page) if target in PAGES} - set(reached)
    assert set(PAGES) == set(reached)


def test_every_page_that_a_source_file_names_exists():
    named = [
        (path, page)
        for path in source_files()
        if path.suffix != ".md"
        for page in re.findall(
            r"\b(?:docs|integrations)/[\w/-]+\.md\b", path.read_text(errors="replace")
        )
    ]
    assert named
    assert [(path, page) for path, page in named if not (ROOT / page).exists()] == []
