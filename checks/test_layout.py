"""The compiler keeps the crates in layers. This does the same for the top-level modules of each."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

SOURCES = {crate.name: crate / "src" for crate in sorted(Path(__file__).parent.parent.glob("crates/*"))}
TESTS = {"tests", "fuzz"}


def imports(source):
    """For each top-level module, the others that its code names."""
    modules = {path.stem for path in source.iterdir()} - {"lib", "main", *TESTS}
    homes = {module: module for module in modules}
    for module, items in re.findall(r"use (\w+)::([^;]*);", (source / "lib.rs").read_text()):
        homes |= {item: homes[module] for item in re.findall(r"\w+", items) if module in modules and item not in homes}
    found = {}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        if parts[0] not in modules or parts[-1] in TESTS:
            continue
        code = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
        root = "super::" * (len(parts) - (parts[-1] == "mod"))
        paths = re.findall(rf"(?:crate::|(?<![:\w]){root})(\{{[^;]*\}}|\w+)", code)
        names = {name for path in paths for name in re.findall(r"(?:^|[{,]\s*)(\w+)", path)}
        found.setdefault(parts[0], set()).update({homes[name] for name in names if name in homes} - {parts[0]})
    return found


@pytest.mark.parametrize("crate", sorted(SOURCES.keys() - {"engine"}))
def test_a_crates_modules_form_no_circle(crate):
    graph = imports(SOURCES[crate])
    assert any(graph.values())
    TopologicalSorter(graph).prepare()


def test_the_engine_has_only_the_modules_that_need_each_other():
    assert imports(SOURCES["engine"]).keys() == {"plan", "operators", "runtime", "exchange"}


def test_no_crate_holds_over_a_quarter_of_the_source():
    sizes = [sum(file.stat().st_size for file in source.rglob("*.rs")) for source in SOURCES.values()]
    assert max(sizes) <= sum(sizes) / 4
