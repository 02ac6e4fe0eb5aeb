"""Comparing policies: `entry` has `compare`, which has them `play`, or goes to `estimation` if there is only a log.

A `result` is put in `wording`, a CSV `table` and a `page`.
"""
