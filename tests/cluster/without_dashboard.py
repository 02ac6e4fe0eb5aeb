"""`python -m tests.cluster.without_dashboard SCRIPT ARGUMENTS` runs a script as it is, but any Ray that it starts has
no dashboard, whose processes take longer to start than most scripts take to train.
"""

import runpy
import sys

from ray_rl.cluster import private

if __name__ == "__main__":
    del sys.argv[0]
    with private.for_one_machine():
        runpy.run_path(sys.argv[0], run_name="__main__")
