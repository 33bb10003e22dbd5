"""The includes of userspace/ against the source map in the manual."""

import re
from collections import defaultdict

from harness import ROOT

USERSPACE = ROOT / "userspace"


def source_map():
    """For each folder, all those that it may include from."""
    rows = re.findall(
        r"^\| `(\w+)/` \|.*\|(.*)\|$", (ROOT / "docs/internals/README.md").read_text(), re.MULTILINE
    )
    allowed = {}
    for folder, column in rows:
        named = list(allowed) if "All above" in column else re.findall(r"`(\w+)`", column)
        # A folder that is named before its own row fails here, so the arrows have no cycle.
        allowed[folder] = {folder, "base"}.union(*(allowed[name] for name in named))
    return allowed


def test_the_source_map_has_every_folder():
    assert set(source_map()) == {path.name for path in USERSPACE.iterdir() if path.is_dir()}


def test_no_include_goes_against_the_arrows():
    allowed = source_map()
    includes = [
        (source.relative_to(USERSPACE), header)
        for source in USERSPACE.rglob("*.[ch]pp")
        for header in re.findall(r'#include ["<](.*/.*)[">]', source.read_text())
    ]
    assert len(includes) > 500

    def is_allowed(folder, header):
        first = header.partition("/")[0]
        if first == "headgate":  # what the kernel and the daemon share
            return "edge" in allowed[folder]
        return first != ".." and (first not in allowed or first in allowed[folder])

    assert [
        f"{at}: {header}" for at, header in includes if not is_allowed(at.parts[0], header)
    ] == []


def test_no_two_headers_define_one_type():
    """No compiler sees both, and the linker would take one's templates for the other's."""
    headers = defaultdict(list)
    for header in USERSPACE.rglob("*.hpp"):
        namespace = None
        for line in header.read_text().splitlines():
            if opened := re.match(r"namespace ([\w:]+) \{", line):
                namespace = opened[1]
            elif defined := re.match(r"(?:struct|class|enum class) (\w+)(?: final)? [:{]", line):
                headers[f"{namespace}::{defined[1]}"].append(header.name)
    assert len(headers) > 300
    assert {name: files for name, files in headers.items() if len(files) > 1} == {}
