from configparser import ConfigParser

from tests.cli.test_commands import invoke
from tests.conftest import ROOT


def test_version_prints_the_packages_version():
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    done = invoke("--version")
    assert (done.exit_code, done.stdout) == (0, f"ray-rl {setup['metadata']['version']}\n")
