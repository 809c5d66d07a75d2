"""Headless browsers that are already installed, each with `open` and `evaluate`.

Neither may look up a name, so they reach only the files that they are given.
"""

import json
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest

_PATIENCE = 60  # seconds


def _program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or pytest.skip(f"{names[0]} is not installed")


class _Chromium:
    def __init__(self, page):
        self._page, self.evaluate = page, page.evaluate

    def open(self, address, width):
        self._page.set_viewport_size({"width": width, "height": 800})
        self._page.goto(address)


@contextmanager
def chromium(profile):
    program = _program("chromium", "chromium-browser", "google-chrome")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        with driver.chromium.launch_persistent_context(
            profile, executable_path=program, args=flags
        ) as context:
            yield _Chromium(context.new_page())


class _Firefox:
    """By WebDriver BiDi, since Playwright needs a build of its own or the very newest."""

    def __init__(self, socket):
        self._socket = socket
        self._ask("session.new", capabilities={})
        self._tab = self._ask("browsingContext.create", type="tab")["context"]

    def _ask(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        answer = json.loads(self._socket.recv(_PATIENCE))
        assert answer["type"] == "success", answer
        return answer["result"]

    def open(self, address, width):
        size = {"width": width, "height": 800}
        self._ask("browsingContext.setViewport", context=self._tab, viewport=size)
        self._ask("browsingContext.navigate", context=self._tab, url=address, wait="complete")

    def evaluate(self, function, argument=None):
        call = f"JSON.stringify(({function})({json.dumps(argument)}) ?? null)"
        tab = {"context": self._tab}
        found = self._ask("script.evaluate", expression=call, target=tab, awaitPromise=False)
        assert found["type"] == "success", found
        return json.loads(found["result"]["value"])


def _port_of(profile):
    """Firefox picks a free port, and writes it into its profile."""
    note, deadline = profile / "WebDriverBiDiServer.json", time.monotonic() + _PATIENCE
    while not (note.exists() and note.read_text().strip().endswith("}")):
        assert time.monotonic() < deadline, "Firefox did not start"
        time.sleep(0.1)
    return json.loads(note.read_text())["ws_port"]


@contextmanager
def firefox(profile):
    program = _program("firefox-esr", "firefox")
    client = pytest.importorskip("websockets.sync.client")
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);\n')
    flags = ["--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program, *flags], **quiet) as process:
        try:
            address = f"ws://127.0.0.1:{_port_of(profile)}/session"
            with client.connect(address, proxy=None, open_timeout=_PATIENCE) as socket:
                yield _Firefox(socket)
        finally:
            process.terminate()
