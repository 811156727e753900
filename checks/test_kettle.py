"""Kettle's and Hop's files: the rows that Hop's authors expect, public transformations, and Java's own placement."""

import csv
import json
import os
import random
import re
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import duckdb
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def call(*arguments, **options):
    command = [os.environ["ANABRANCH"], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=120, **options)


def test_hops_own_cases_match(shared):
    command = [sys.executable, shared / "kettle/check.py", os.environ["ANABRANCH"]]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout.strip() == "49 of 49 cases match"


def test_an_imported_pipeline_gives_the_rows_of_its_original(shared, anabranch, tmp_path):
    for original in sorted((shared / "kettle/golden").iterdir()):
        folder = shutil.copytree(original, tmp_path / "hop" / original.name)
        imported = tmp_path / "imported" / f"{original.name}.yaml"
        anabranch("import", folder / "pipeline.hpl", "-o", imported)
        for golden in json.loads((folder / "case.json").read_text())["golden"]:
            preview = ["--step", golden["step"], "--all", "--format", "jsonl"]
            direct = anabranch("preview", folder / "pipeline.hpl", *preview)
            assert direct and anabranch("preview", imported, *preview, "--batch-size", 3) == direct, original.name


def make_sources(text, folder):
    """An empty file for each that the imported pipeline reads, if each required parameter is 1."""
    with_ones = re.sub(r"\$\{(\w+)\}", lambda it: "1" if f"{it[1]}: {{required" in text else it[0], text)
    for path in re.findall(r"^    (?:read|files):\s+\{?path: \"?([^\n,\"}]+)", with_ones, re.MULTILINE):
        source = folder / path
        if source.suffix:
            source.parent.mkdir(parents=True, exist_ok=True)
            source.touch()
        else:
            source.mkdir(parents=True, exist_ok=True)


def test_each_public_transformation_converts_or_names_its_blockers(shared, tmp_path):
    originals = sorted((shared / "kettle/ktr").glob("*.ktr"))
    assert len(originals) == 41
    supported = call("import", "--steps").stdout.lower()
    converted = 0
    for original in originals:
        copy = Path(shutil.copy(original, tmp_path))
        done = call("import", copy, "-o", copy.with_suffix(".yaml"))
        assert done.returncode in (0, 2) and "panicked" not in done.stderr, original.name
        for kind in {step.findtext("type") for step in ET.parse(original).getroot().findall("step")}:
            if not re.search(rf"[|,] {kind.lower()}(,| \|)", supported):
                assert f"is a {kind} step" in done.stderr, original.name
        assert copy.with_suffix(".yaml").exists() == (done.returncode == 0)
        if done.returncode:
            assert call("run", copy).returncode == 2
            continue
        converted += 1
        text = copy.with_suffix(".yaml").read_text()
        # Those that read a database are checked against a server by the script `kettle_databases.md`.
        # A block has no rows of its own, and an empty file is no workbook.
        if not re.search(r"database:|^inputs:|sheet:", text, re.MULTILINE):
            make_sources(text, tmp_path)
            params = [f"--param={name}=1" for name in re.findall(r"^  (\w+): \{required: true\}", text, re.MULTILINE)]
            checked = call("check", copy.with_suffix(".yaml"), *params)
            assert checked.returncode == 0, f"{original.name}: {checked.stderr}"
    assert converted >= 22


def java_hash(text):
    code = 0
    for unit in text:
        code = (31 * code + ord(unit)) % 2**32
    return code - 2**32 * (code >= 2**31)


def test_the_hash_is_that_of_a_jvm(shared):
    with open(shared / "kettle/mod-partition-vectors.tsv") as file:
        vectors = {row["key"]: row["value"] for row in csv.DictReader(file, delimiter="\t")}
    assert java_hash("apples") == int(vectors["String apples"])


@pytest.mark.parametrize(("example", "per_worker"), [("copies", 0), ("named", 0), ("dynamic", 1), ("two_schemas", 2)])
def test_the_fruit_sums_are_right_and_each_key_is_where_kettle_puts_it(
    anabranch, anywhere, tmp_path, example, per_worker
):
    shutil.copytree(EXAMPLES / "fruit", tmp_path / "fruit")
    file = shutil.copytree(EXAMPLES / "kettle", tmp_path / "kettle") / f"{example}.ktr"
    sums = duckdb.sql(f"select fruit, sum(quantity) from '{EXAMPLES}/fruit/fruit.csv' group by 1 order by 1").fetchall()
    anabranch("run", file, "--report", tmp_path / "report.json")
    assert (file.parent / "out/totals.csv").read_text() == "fruit,quantity\n" + "".join(f"{a},{b}\n" for a, b in sums)

    workers = 2 if "ANABRANCH_CLUSTER" in os.environ else 1
    names = ["P1", "P2", "P3"] if example == "named" else [str(number) for number in range(per_worker * workers)]
    for number, name in enumerate(names):
        rows = anabranch("preview", file, "--step", "Totals", "--partition", name, "--format", "jsonl")
        found = sorted((row["fruit"], row["quantity"]) for row in map(json.loads, rows.splitlines()))
        assert found == [row for row in sums if abs(java_hash(row[0])) % len(names) == number]
    if example == "copies":
        steps = json.loads((tmp_path / "report.json").read_text())["steps"]
        assert [len(step["partitions"]) for step in steps if step["step"] == "Totals"] == [3]


def test_a_damaged_file_never_panics(shared, tmp_path):
    """Each sample loses one of its elements, or gets an odd value in one."""
    chance = random.Random(8)
    originals = sorted([*(shared / "kettle/ktr").glob("*.ktr"), *(shared / "kettle/golden").glob("*/pipeline.hpl")])
    odd = ["", "-1", "9223372036854775807", "-9223372036854775808", "${", "é'\"\\", "Y", "${x}", "Date", "(", "\n"]
    for number in range(1500):
        tree = ET.parse(originals[number % len(originals)])
        steps = [step for step in tree.getroot() if step.tag in ("step", "transform", "order")]
        for _ in range(chance.randint(1, 6)):
            parent = chance.choice([element for element in chance.choice(steps).iter() if len(element)] or steps)
            for child in chance.sample(list(parent), min(1, len(parent))):
                if chance.random() < 0.3:
                    parent.remove(child)
                else:
                    child.text = chance.choice(odd)
        tree.write(tmp_path / f"{number}.ktr", encoding="utf-8")
    done = call("import", tmp_path)
    assert done.returncode == 2 and re.search(r"\d+ of 1500 converted", done.stdout), done.stderr[-500:]


def test_the_manual_lists_the_steps_that_the_code_has(anabranch):
    assert anabranch("import", "--steps") + "\n" in (EXAMPLES.parent / "docs/kettle.md").read_text()
