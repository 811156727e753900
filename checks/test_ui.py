"""Chromium uses the web UI of a real `anabranch serve`."""

import json
import os
import re

import pytest
from playwright.sync_api import expect

pytest_plugins = ["browser"]

MARKUP = "<img src=x onerror=alert(1)><b>#?%41&amp;"
SMALL = {"rows": {"sql": "select 1 as n"}, "saved": {"write": "small.csv"}}
ENDLESS = {
    "numbers": {"sql": "select value as n from generate_series(1, 1000000000000000)"},
    "none": {"filter": "n % 7 = 8"},
    "saved": {"write": "none.csv"},
}


def test_a_run_is_started_with_parameters_and_watched(site):
    page = site.page
    steps = {
        "numbers": {
            "sql": "select value as n, case when value % 4 = 0 then value else 0 end as k from generate_series(1, 8000)"
        },
        "valid": {"check": {"rules": {"small": "n <= $most"}, "on_fail": "reject"}},
        "spread": {"partition": {"method": "hash", "by": ["k"], "partitions": 64}},
        "total": {"aggregate": {"values": {"n": "count(*)"}}},
        "saved": {"write": "${out}.csv"},
        "refused": {"from": "valid.rejected", "write": "refused.csv"},
    }
    site.add("orders", steps, "--param", "most=10", params={"most": 1, "out": "plain"})
    # The run cannot end before this pipe is read.
    os.mkfifo(site.folder / "gate.csv")
    site.serve()
    site.open("")
    site.button("Run orders").click()
    expect(page.get_by_label("most")).to_have_value("10")
    page.get_by_label("most").fill("6000")
    expect(page.get_by_label("out")).to_have_attribute("placeholder", "plain")
    page.get_by_label("out").fill("gate")
    site.button("Queue run").click()

    expect(site.heading()).to_have_text("Run 1 of orders")
    expect(page.get_by_role("img", name="valid to spread: 6,000 rows")).to_be_visible()
    expect(page.get_by_role("img", name="valid.rejected to refused: 2,000 rows")).to_be_visible()
    expect(page.get_by_role("button", name=re.compile("^spread: .* 64 partitions, skewed$"))).to_be_visible()
    expect(site.region("Partitions of spread").locator(".bar")).to_have_count(64)
    expect(site.region("Partitions of spread").get_by_role("cell", name="skewed")).to_have_count(1)
    expect(site.status()).to_have_text("running")
    assert (site.folder / "gate.csv").read_text() == "n\n6000\n"
    expect(site.status()).to_have_text("succeeded")
    expect(site.region("1 warning")).to_contain_text("step `spread` is skewed")
    page.get_by_text("Pipeline as it ran").click()
    expect(site.region("Pipeline")).to_contain_text("n <= $most")


def test_parameters_are_named_by_hand_where_the_server_lacks_the_file(site):
    page = site.page
    site.provoked = ["status of 404"]
    site.anabranch("job", "add", "far", site.folder / "elsewhere.yaml", "--no-check")
    site.serve("--no-worker")
    site.open("")
    site.button("Run far").click()
    site.button("Add a parameter").click()
    page.get_by_label("Parameter value").fill("north")
    site.button("Queue run").click()
    expect(page.get_by_role("alert")).to_have_text("A parameter has a value but no name.")
    page.get_by_label("Parameter name").fill("shop")
    site.button("Queue run").click()
    expect(page.get_by_text("shop=north")).to_be_visible()


def test_a_flow_with_a_loop_is_drawn(site):
    tasks = {
        "count": {"set": {"query": "select $n + 1 as n"}, "then": "more"},
        "more": {"if": "$n < 3", "then": "count", "else": "end"},
        "end": {"log": "done"},
    }
    (site.folder / "loop.yaml").write_text(json.dumps({"params": {"n": 0}, "tasks": tasks}))
    site.anabranch("job", "add", "loop", site.folder / "loop.yaml")
    site.serve()
    site.open(f"runs/{site.run('loop')}")
    expect(site.button("end: log, succeeded")).to_be_visible()
    expect(site.page.get_by_role("button", name=re.compile("^more: if.*leads back to count$"))).to_be_visible()


def test_a_workflow_is_watched_and_retried_from_its_failed_task(site):
    page, stock = site.page, site.folder / "stock.csv"
    stock.write_text("n\n-1\n")
    steps = {"rows": {"read": "stock.csv"}, "valid": {"check": {"rules": {"positive": "n > 0"}}}}
    tasks = {
        "gate": {"wait": {"file": "open"}},
        "small": {"for_each": {"values": [{"n": MARKUP}]}, "run": "small.yaml"},
        "stock": {"run": "stock.yaml"},
        "alert": {"after": "stock.failed", "log": "alas"},
    }
    for name, content in {"small": {"steps": SMALL}, "stock": {"steps": steps}, "night": {"tasks": tasks}}.items():
        (site.folder / f"{name}.yaml").write_text(json.dumps(content))
    site.anabranch("job", "add", "night", site.folder / "night.yaml", "--retries", 0)
    site.serve()
    site.open(f"runs/{site.run('night')}")
    expect(site.button("gate: wait, running")).to_be_visible()
    expect(site.button("stock: run, waiting")).to_be_visible()
    (site.folder / "open").touch()
    expect(site.button("small: run, succeeded, 1 of 1")).to_be_visible()
    expect(site.link(f"small[{MARKUP}]")).to_be_visible()
    site.button("stock: run, failed").click()
    expect(site.link(f"small[{MARKUP}]")).to_have_count(0)
    site.link("stock").click()
    expect(page.get_by_role("button", name=re.compile("^valid: check.*, failed$"))).to_be_visible()

    site.link("Workflow").click()
    stock.write_text("n\n1\n")
    site.button("Retry run 1 from stock").click()
    expect(site.status()).to_have_text("succeeded")
    expect(site.button("alert: log, skipped")).to_be_visible()
    expect(site.region("Log")).to_contain_text("small: succeeded in an earlier attempt")


def test_a_failure_is_read_and_retried(site):
    page, stock = site.page, site.folder / "stock.csv"
    stock.write_text("n\n-1\n")
    site.add("stock", {"rows": {"read": "stock.csv"}, "valid": {"check": {"rules": {"positive": "n > 0"}}}})
    site.serve()
    site.run("stock")
    site.open("jobs")
    site.link("Run 1, failed").click()
    expect(site.region("Error")).to_contain_text("positive")
    expect(page.get_by_role("button", name=re.compile(", failed$"))).to_have_accessible_name(
        re.compile("^valid: check")
    )

    stock.write_text("n\n1\n")
    site.button("Retry run 1").click()
    expect(site.status()).to_have_text("succeeded")
    expect(site.region("Error")).to_have_count(0)
    page.get_by_role("link", name="Attempt 1 failed").click()
    expect(site.region("Error")).to_contain_text("positive")


def test_a_pipeline_that_has_become_invalid_shows_its_fault_and_no_graph(site):
    (site.folder / "stock.csv").write_text("quantity\n1\n")
    site.add(
        "stock", {"rows": {"read": "stock.csv"}, "some": {"filter": "quantity > 0"}, "saved": {"write": "some.csv"}}
    )
    (site.folder / "stock.csv").write_text("amount\n1\n")
    site.serve()
    site.open(f"runs/{site.run('stock')}")
    expect(site.region("Error")).to_contain_text("unknown column `quantity`")
    expect(site.region("Graph")).to_contain_text("There is none")


def test_a_worker_shows_its_run_and_the_queue_says_why_the_next_waits(site):
    page = site.page
    site.add("endless", ENDLESS, "--memory", "3GB")
    site.add("small", SMALL, "--memory", "2GB")
    site.serve("--no-worker")
    site.open("workers")
    expect(page.get_by_text("anabranch worker", exact=True)).to_be_visible()
    site.start("worker", "--name", "mill", "--memory", "4GB", "--slots", "2")
    site.run("endless")
    site.run("small")
    worker = site.region("mill")
    expect(worker).to_contain_text("ready")
    expect(worker.get_by_role("group", name="Reserved")).to_contain_text("3 GB of 4 GB")
    expect(worker.get_by_role("group", name="Really used")).to_contain_text("MB of 4 GB")
    expect(worker.get_by_role("group", name="Slots")).to_contain_text("1 of 2")

    site.link("Queue").click()
    expect(page.get_by_role("row", name="small")).to_contain_text(re.compile("it needs 2.* GB of memory"))
    site.button("Cancel run 2").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()

    page.go_back()
    site.link("Run 1 of endless").click()
    edge = page.get_by_role("img", name=re.compile("^numbers to none: [1-9]"))
    expect(edge).not_to_have_attribute("aria-label", edge.get_attribute("aria-label"))
    site.button("Cancel run 1").click()
    expect(site.status()).to_have_text("cancelled")


def test_a_paused_job_waits_until_it_is_resumed(site):
    site.add("nightly", SMALL, "--schedule", "0 3 29 2 *")
    site.serve()
    site.open("jobs")
    row = site.page.get_by_role("row", name="nightly")
    expect(row.locator("time")).to_contain_text("in ")
    site.button("Pause nightly").click()
    expect(row).to_contain_text("paused")
    site.run("nightly")
    site.link("Run 1, queued").click()
    expect(site.region("Waiting")).to_contain_text("its job is paused")
    site.link("nightly").click()
    site.button("Resume nightly").click()
    expect(site.page.get_by_role("row", name="Run 1")).to_contain_text("succeeded")


def test_the_keyboard_is_enough(site):
    page, keyboard = site.page, site.page.keyboard
    site.add("small", SMALL, "--param", "shop=north", params={"shop": "none"})
    site.serve()
    site.run("small")
    site.open("jobs")
    site.tab_to(site.button("Run small"))
    keyboard.press("Enter")
    expect(page.get_by_label("shop")).to_be_focused()
    keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)
    expect(site.button("Run small")).to_be_focused()
    keyboard.press("Space")
    expect(page.get_by_label("shop")).to_be_focused()
    keyboard.press("Control+a")
    keyboard.type("south\n")

    expect(site.heading()).to_have_text("Run 2 of small")
    expect(site.heading()).to_be_focused()
    expect(page.get_by_text("shop=south")).to_be_visible()
    expect(site.status()).to_have_text("succeeded")
    site.tab_to(page.get_by_role("button", name="saved: write"))
    keyboard.press("Enter")
    expect(site.region("Partitions of saved")).to_be_visible()

    site.tab_to(site.link("Jobs").first, "Shift+Tab")
    keyboard.press("Enter")
    site.tab_to(site.link("Run 2, succeeded"))
    keyboard.press("ArrowLeft")
    keyboard.press("Enter")
    expect(site.heading()).to_have_text("Run 1 of small")


def test_runs_are_paged_and_new_ones_disturb_nothing(site):
    page = site.page
    site.add("small", SMALL)
    site.serve("--no-worker")

    def queue_one():
        site.post("jobs/small/runs", {"params": {}})

    for _ in range(26):
        queue_one()
    site.open("jobs/small")
    site.link("Run 10").focus()
    site.link("Run 10").select_text()
    place = site.link("Run 10").bounding_box()
    assert page.evaluate("scrollY") > 0
    queue_one()
    expect(site.link("Run 27")).to_be_attached()
    expect(site.link("Run 10")).to_be_focused()
    assert page.evaluate("String(getSelection())") == "Run 10"
    assert site.link("Run 10").bounding_box()["y"] == pytest.approx(place["y"], abs=2 * place["height"] + 10)

    site.link("Older").click()
    expect(page.get_by_role("link", name=re.compile(r"^Run \d"))).to_have_text(["Run 2", "Run 1"])
    site.link("failed").click()
    expect(page.get_by_text("No such runs")).to_be_visible()


def test_a_table_shows_its_segments_and_what_compaction_saved(site):
    page = site.page
    write = {
        "table": "lake/events",
        "time": {"column": "day", "chunk": "day"},
        "layout": {"scheme": "dynamic", "rows": 100},
        "compaction": {"layout": {"scheme": "range", "by": ["n"]}},
    }
    events = "select value as n, date '2026-03-01' as day from generate_series(1, 500)"
    site.add("load", {"events": {"sql": events}, "saved": {"write": write}})
    site.serve()
    # The job that the table would get has a schedule, whose tick could come at any point of this test.
    compaction = {"name": "compact-events", "kind": "compaction", "pipeline": str(site.folder / "lake" / "events")}
    site.post("jobs?check=false", compaction)
    site.open("tables")
    expect(page.get_by_text("No tables yet")).to_be_visible()
    site.run("load")
    site.link("events").click()
    expect(site.region("Chunks")).to_contain_text("5 dynamic")
    expect(page.get_by_text("no compaction yet")).to_be_visible()

    site.link("compact-events").click()
    site.button("Run compact-events").click()
    expect(site.status()).to_have_text("succeeded")
    page.go_back()
    page.go_back()
    expect(page.get_by_text("5 → 1 segment, in 1 compaction")).to_be_visible()
    page.get_by_text("2026-03-01", exact=True).click()
    expect(page.get_by_role("row", name=".parquet").get_by_role("cell")).to_contain_text(
        ["range", "a compaction", "500"]
    )


def test_markup_stays_text(site):
    page = site.page

    def expect_as_text(place):
        expect(place).to_contain_text(MARKUP)
        expect(page.locator("main img, main b, dialog img, dialog b, #messages img")).to_have_count(0)

    steps = {
        "rows": {"sql": "select $text as text"},
        "shown": {"log": {"rows": 1}},
        "<img src=x>": {"derive": {"n": "cast(case when $strict then text else '1' end as int)"}},
        "saved": {"write": "numbers.csv"},
    }
    site.add(MARKUP, steps, "--param", f"text={MARKUP}", params={"text": "", "strict": False})
    site.serve("--no-worker")
    site.start("worker", "--name", MARKUP)
    logged, failed = site.run(MARKUP), site.run(MARKUP, "--param", "strict=true")
    site.open("jobs")
    site.link(MARKUP).click()
    expect(site.heading()).to_have_text(MARKUP)
    expect_as_text(site.region("Definition"))
    expect_as_text(page.get_by_role("row", name="Run 2").locator(".clipped"))
    site.button(f"Run {MARKUP}").click()
    expect(page.get_by_label("text")).to_have_value(MARKUP)
    expect_as_text(page.get_by_role("dialog"))
    site.open(f"runs/{failed}")
    expect_as_text(site.region("Error"))
    site.open(f"runs/{logged}")
    expect(site.status()).to_have_text("succeeded")
    page.get_by_role("button", name="<img src=x>: derive").click()
    expect(site.region("Partitions of <img src=x>").get_by_role("heading")).to_have_text("<img src=x>")
    expect_as_text(site.region("Log"))
    site.open("workers")
    expect_as_text(site.region(MARKUP))


@pytest.mark.parametrize("is_open_already", [False, True])
def test_the_printed_link_signs_in_and_leaves_no_token_in_the_address(site, is_open_already):
    page = site.page
    site.add("small", SMALL)
    site.serve("--no-worker")
    token = site.anabranch("job", "token").strip()
    if is_open_already:
        site.provoked = ["status of 401"]
        page.goto(site.url)
        expect(site.heading()).to_have_text("This server needs a token")
    page.goto(site.sign_in)
    expect(site.link("small")).to_be_visible()
    assert page.url == f"{site.url}/#/"
    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")["entries"]
    assert not any(token in url for url in [*(entry["url"] for entry in history), *site.requests])
    page.reload()
    expect(site.link("small")).to_be_visible()


def test_the_token_is_asked_for_and_kept(site, monkeypatch):
    page, token = site.page, "a-token-for-this-test"
    site.provoked = ["status of 401"]
    site.add("small", SMALL)
    monkeypatch.setenv("ANABRANCH_TOKEN", token)
    site.serve("--no-worker")
    site.open("jobs/small")
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_have_text("The server has refused that token.")
    page.get_by_label("Token").fill(token)
    site.button("Sign in").click()
    expect(site.heading()).to_have_text("small")
    page.reload()
    site.button("Pause small").click()
    expect(site.button("Resume small")).to_be_visible()
    assert not any(token in url for url in site.requests)


def test_what_is_missing_or_gone_is_explained(site):
    page = site.page
    site.provoked = ["status of 404", "net::ERR_"]
    site.serve("--no-worker")
    site.open("jobs/nothing")
    expect(site.heading()).to_have_text("Not found")
    expect(page.get_by_role("main")).to_contain_text("`nothing`")
    site.link("Go to the jobs").click()
    expect(page.get_by_text("anabranch job add NAME PIPELINE")).to_be_visible()

    site.server.kill()
    site.server.wait()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    site.link("Queue").click()
    expect(site.heading()).to_have_text("The server does not answer")
    site.serve("--no-worker", listen=site.url.removeprefix("http://"))
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()


def test_a_job_that_follows_shows_its_lag_and_is_stopped_by_a_pause(site):
    (site.folder / "in.csv").write_text("id\n1\n")
    steps = {"rows": {"read": {"path": "in.csv", "incremental": {"column": "id"}}}, "saved": {"write": {"table": "t"}}}
    site.add("stream", steps, "--follow", "--every", "1s")
    site.serve()
    site.open("")
    expect(site.page.get_by_role("cell", name=re.compile(r"^\d+ s behind$"))).to_be_visible()
    expect(site.button("Run stream")).to_have_count(0)
    site.link("stream").click()
    expect(site.region("Definition")).to_contain_text("with a commit every 1 s")
    site.button("Pause stream").click()
    expect(site.page.get_by_role("cell", name="cancelled")).to_be_visible()
