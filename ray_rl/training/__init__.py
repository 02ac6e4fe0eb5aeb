"""The driver. `trainer` makes a `plan` from the settings, starts the `workers`, runs one of the `loops`, and hands
its results to `evaluation` and `report`.
"""
