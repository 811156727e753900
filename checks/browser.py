"""The `site` fixture of `test_ui.py`. It fails its test on a console error or an outside request."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 30_000
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=PATIENCE_MS)


class Site:
    """An installation in a folder, and a page that looks at it."""

    def __init__(self, page, folder, anabranch, stack):
        self.page, self.folder, self.anabranch, self.stack = page, folder, anabranch, stack
        self.url, self.server, self.sign_in = None, None, None
        self.complaints, self.requests = [], []
        # Chromium logs each failed request as an error. A test that provokes some names them here.
        self.provoked = []
        page.on("console", lambda message: message.type == "error" and self.complaints.append(message.text))
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))

    def start(self, *arguments):
        command = [os.environ["ANABRANCH"], *arguments]
        process = self.stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.stack.callback(process.kill)
        return process

    def serve(self, *flags, listen="127.0.0.1:0"):
        self.server = self.start("serve", "--listen", listen, *flags)
        self.url = self.server.stdout.readline().split()[-1].rstrip("/")
        self.sign_in = self.server.stdout.readline().split()[-1]

    def post(self, path, body):
        headers = {"Authorization": f"Bearer {self.anabranch('job', 'token').strip()}"}
        assert self.page.request.post(f"{self.url}/api/{path}", data=body, headers=headers).ok

    def add(self, name, steps, *flags, params=None):
        pipeline = self.folder / f"pipeline-{len(list(self.folder.glob('*.yaml')))}.yaml"
        pipeline.write_text(json.dumps({"params": params or {}, "steps": steps}, indent=1))
        self.anabranch("job", "add", name, pipeline, *flags)

    def run(self, name, *flags):
        return self.anabranch("job", "run", name, *flags).split()[0]

    def open(self, path):
        """The first time, it follows the server's link that signs in, if there is one."""
        if self.page.url == "about:blank" and self.sign_in.startswith(self.url):
            self.page.goto(self.sign_in)
            self.page.goto("about:blank")
        self.page.goto(f"{self.url}/#/{path}")

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def heading(self):
        return self.page.get_by_role("heading", level=1)

    def status(self):
        return self.page.get_by_role("status", name="Status")

    def tab_to(self, target, key="Tab"):
        expect(target).to_be_visible()
        for _ in range(30):
            if target.evaluate("element => element === document.activeElement"):
                break
            self.page.keyboard.press(key)
        expect(target).to_be_focused(timeout=1)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "put Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def site(browser, tmp_path, anabranch, monkeypatch):
    monkeypatch.setenv("ANABRANCH_STATE", str(tmp_path / "state.db"))
    monkeypatch.delenv("ANABRANCH_TOKEN", raising=False)
    with ExitStack() as stack, browser.new_context(reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE_MS)
        site = Site(context.new_page(), tmp_path, anabranch, stack)
        yield site
    assert [text for text in site.complaints if not any(known in text for known in site.provoked)] == []
    assert [url for url in site.requests if not url.startswith(f"{site.url}/")] == []
