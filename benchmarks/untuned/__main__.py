"""What do the defaults achieve when they are given only an env's name?

Each run has a process of its own, in local mode and on one thread, and is timed by the CPU seconds that it uses. The
figures, tables and chart go to benchmarks/results/, where finished runs are kept, so a pass can be resumed. The exit
status is 1 if a required figure is missed.
"""

from benchmarks.untuned import breakout, off_policy, outliers, self_play, stay, suite, units, warehouse
from benchmarks.untuned.command import main

PARTS = {
    "suite": suite.alone,
    "zoo": suite.beside_the_zoo,
    "warehouse": warehouse.report,
    "off_policy": off_policy.report,
    "stay": stay.without_memory,
    "stay_memory": stay.with_memory,
    "units": units.report,
    "outliers": outliers.report,
    "self_play": self_play.report,
    "breakout": breakout.report,
}

if __name__ == "__main__":
    main("untuned", __doc__, PARTS)
