"""Envs that step at the same time, each in a process of its own.

`envs.py` has them as a runner sees them, `host.py` is what runs beside each, and `remote.py` stands in for an env
object. `launcher.py` starts the processes, and `keeper.py` sees to it that none outlives its runner.
"""
