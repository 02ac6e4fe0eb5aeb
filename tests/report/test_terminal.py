import os
import pty
import subprocess

import pytest

from tests.cli.test_commands import COMMAND, SMALL
from tests.helpers import metrics_of


@pytest.mark.slow
@pytest.mark.parametrize("connect", [os.pipe, pty.openpty], ids=["pipe", "terminal"])
def test_a_run_goes_on_when_nothing_reads_its_output(connect):
    reader, output = connect()
    command = [*COMMAND, "train", "env=tests.scripted:Counter", *SMALL, "stop.training_iteration=3", "--local"]
    with subprocess.Popen([*command, "env_config.pause=0.004"], stdout=output, start_new_session=True) as process:
        os.close(output)
        os.read(reader, 1)
        os.close(reader)
    assert (process.returncode, len(metrics_of("run"))) == (0, 3)
