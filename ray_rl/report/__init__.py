"""Showing a run, from its results.

A `timeline` places each result, and each round of evaluation, at its env step. A `history` of them, with the run's
status and its way `toward_stop`, makes a `page`, which the `server` can keep live.
`live` writes these as a run trains, and passes its `scalars` on to `tensorboard` and the `loggers`. The `terminal`
shows the same state.
"""
