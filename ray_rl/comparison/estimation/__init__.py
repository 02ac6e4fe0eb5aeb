"""Estimating policies' returns from a log, with no env.

`request` finds the dataset and its held-out episodes, `log` reads them, and `players` asks each contestant what it would
have done. `fqe` values those actions with a `regression`, and `run` gathers that into a `result`.
"""
