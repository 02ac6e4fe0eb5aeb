"""Comparing policies: `play` has `compare`, whose `result` is put in `wording`, a CSV `table` and a `page`."""
