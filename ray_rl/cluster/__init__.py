"""Pools of workers. A `Placement` starts each `Pool` in this process or in Ray actors, which are replaced when they
fail. Only this package and `tune` import Ray.
"""
