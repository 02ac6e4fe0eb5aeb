"""What does each feature cost, through the interface that users call, at a usual size and at ten times it?

Runs are started and kept as in `benchmarks.untuned`. The exit status is 1 if a required figure is missed.
"""

from benchmarks.breadth import interfaces, iterations, using
from benchmarks.untuned.command import Parts, main

PARTS: Parts = {"iterations": iterations.report, "using": using.report, "interfaces": interfaces.report}

if __name__ == "__main__":
    main("breadth", __doc__, PARTS)
