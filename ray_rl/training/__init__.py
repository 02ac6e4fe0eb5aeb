"""The driver. The `trainer` makes a `plan` from the settings, and starts the `workers`. Its `run` takes them through
one iteration after another, and hands the results to `evaluation` and to the report.
"""
