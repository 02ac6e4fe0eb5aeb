"""Estimating policies' returns from a log, with no env.

`request` finds the dataset and its `held_out` episodes, `log` reads them, and `players` asks each contestant what it
would have done. `fqe` values those actions with a `regression`, `rollouts` check that, and `run` makes a `result`.
"""
