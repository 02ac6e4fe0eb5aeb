import shutil
import threading
from pathlib import Path

import pytest

from ray_rl.training.report.server import server_of

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("it needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=QUIET) as launched:
        yield launched


@pytest.fixture
def browse(browser):
    """Opens a page, from disk or from `watch`. Any script error, or any request that goes elsewhere, fails the test."""
    faults, tabs = [], []

    def opened(place, width=1200, **options):
        served = str(place).startswith("http")
        allowed = ("data:", place if served else "file:")
        screen = {"viewport": {"width": width, "height": 900}, "has_touch": width < 500, "is_mobile": width < 500}
        tabs.append(tab := browser.new_page(**screen, offline=not served, bypass_csp=True, **options))
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.on("request", lambda sent: sent.url.startswith(allowed) or faults.append(sent.url))
        tab.goto(place if served else Path(place).absolute().as_uri())
        tab.wait_for_selector("h1")
        return tab

    yield opened
    for tab in tabs:
        tab.close()
    assert faults == []


@pytest.fixture
def watch():
    """Serves these folders, and gives the address."""
    servers = []

    def serve(*places):
        servers.append(server := server_of(list(map(str, places)), 0))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.port}/"

    yield serve
    for server in servers:
        server.shutdown()
