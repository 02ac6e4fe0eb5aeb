"""How fast, and how well, does a run learn from a simulator that is batched, slow, or in another process?

Runs are started and kept as in `benchmarks.untuned`. The exit status is 1 if a required figure is missed.
"""

from benchmarks.simulators import batched, external, waiting
from benchmarks.untuned.command import Parts, main

PARTS: Parts = {"batched": batched.report, "waiting": waiting.report, "external": external.report}

if __name__ == "__main__":
    main("simulators", __doc__, PARTS)
