"""How fast is a policy served, and how well is one learned and judged from a log alone?

Runs are started and kept as in `benchmarks.untuned`. The exit status is 1 if a required figure is missed.
"""

from benchmarks.shipping import estimates, iql, serving, tables
from benchmarks.untuned.command import Parts, main

PARTS: Parts = {"serving": serving.report, "tables": tables.report, "iql": iql.report, "estimates": estimates.report}

if __name__ == "__main__":
    main("shipping", __doc__, PARTS)
