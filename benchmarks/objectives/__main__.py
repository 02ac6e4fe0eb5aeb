"""What do `hindsight`, `constraints` and `curiosity` achieve when they are the only setting that is given?

Runs are started, timed and kept as in `benchmarks.untuned`. The exit status is 1 if a required figure is missed.
"""

from benchmarks.objectives import bonuses, goals, limits, novelty
from benchmarks.untuned.command import Parts, main

PARTS: Parts = {"goals": goals.report, "limits": limits.report, "novelty": novelty.report, "bonuses": bonuses.report}

if __name__ == "__main__":
    main("objectives", __doc__, PARTS)
