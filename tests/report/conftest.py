import shutil
import threading
from pathlib import Path

import pytest

from benchmarks.wandb_server import WandbServer
from ray_rl.report.server import server_of

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    # The headless shell draws the same pages without a browser's own window, which costs a second for each tab.
    chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if not chromium:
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


@pytest.fixture
def wandb(monkeypatch):
    with WandbServer() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


class Store:
    """An MLflow store in a file."""

    def __init__(self, path):
        from mlflow import MlflowClient

        self.uri = f"sqlite:///{path}"
        self.client = MlflowClient(self.uri)
        self.loggers = {"mlflow": {"tracking_uri": self.uri}}
        self.experiment = self.client.create_experiment("ray_rl", str(path.with_name("artifacts")))

    def runs(self):
        return self.client.search_runs([self.experiment])

    def steps(self, key="training_iteration"):
        history = [each for run in self.runs() for each in self.client.get_metric_history(run.info.run_id, key)]
        return sorted(each.step for each in history)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """MLflow takes seconds to make its tables, so each store begins as a copy of this file."""
    path = tmp_path_factory.mktemp("mlflow") / "store.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.chdir(path.parent)
        from mlflow import MlflowClient

        MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def store(empty_store, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    shutil.copy(empty_store, tmp_path / "store.db")
    return Store(tmp_path / "store.db")
