"""Sending the user's modules to a node. A subprocess that cannot see them plays the node."""

import pickle
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from ray_rl.cluster.shipping import UserCode
from tests.conftest import ROOT

FILES = {
    "own_package/__init__.py": "",
    "own_package/later.py": "VALUE = 'imported later'",
    "own_package/data/map.txt": "a map",
    "own_package/.hidden": "",
    "own_namespace/envs.py": "",
    "own_module.py": "",
    "beside.txt": "",
}
MODULES = ("own_package", "own_namespace", "own_module")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder of the user's code, whose top-level modules the driver has imported."""
    folder = tmp_path / "project"
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.syspath_prepend(folder)
    for name in MODULES:
        import_module(name)
    yield folder
    for name in MODULES:
        del sys.modules[name]


def on_a_node(code, script):
    start = "import pathlib, pickle, sys; pickle.load(sys.stdin.buffer).install(pathlib.Path(sys.argv[1]))\n"
    command = [sys.executable, "-c", start + script, Path("node").absolute()]
    return subprocess.check_output(command, input=pickle.dumps(code), cwd=ROOT).decode().strip()


@pytest.mark.slow
def test_a_node_that_lacks_the_code_gets_whole_packages_and_single_modules(project):
    code = UserCode.collect(ship=True)
    shutil.rmtree(project)
    script = "import own_module, own_namespace.envs, own_package.later; print(own_package.later.VALUE)"
    assert on_a_node(code, script) == "imported later"
    assert Path("node/own_package/data/map.txt").read_text() == "a map"
    assert [name for name in FILES if not Path("node", name).exists()] == ["own_package/.hidden", "beside.txt"]


@pytest.mark.slow
def test_a_node_that_shares_the_disk_uses_the_original(project):
    found = on_a_node(UserCode.collect(ship=True), "import own_package; print(own_package.__file__)")
    assert Path(found) == project / "own_package/__init__.py"


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["own_package/later.py", "own_package/data/map.txt"])
def test_a_node_that_has_another_version_uses_the_drivers(project, changed):
    code = UserCode.collect(ship=True)
    (project / changed).write_text("VALUE = 'stale'")
    script = "from own_package import later; print(later.VALUE, pathlib.Path(later.__file__).parent / 'data/map.txt')"
    value, _, data = on_a_node(code, script).rpartition(" ")
    assert (value, Path(data).read_text()) == ("imported later", "a map")


@pytest.mark.slow
def test_a_package_over_32_mb_is_used_where_it_is_and_names_the_cause_elsewhere(project, caplog):
    with (project / "own_package/weights").open("wb") as file:
        file.truncate((32 << 20) + 1)
    code = UserCode.collect(ship=True)
    script = "import own_module\ntry: import own_package\nexcept ImportError as error: print(error)"
    assert (on_a_node(code, script), caplog.text) == ("", "")
    (project / "own_package/later.py").write_text("VALUE = 'stale'")
    assert "lacks the driver's version of own_package, which is over 32 MB" in on_a_node(code, script)
    shutil.rmtree(project)
    assert "over 32 MB" in on_a_node(code, script)


@pytest.mark.usefixtures("project")
def test_libraries_are_never_sent_and_a_single_machine_is_sent_nothing():
    assert not any(UserCode.collect(ship=True).modules.get(name) for name in ("numpy", "json", "os", "ray_rl"))
    assert UserCode.collect(ship=False).modules == {}
