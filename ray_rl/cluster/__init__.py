"""Pools that place plain worker objects: in this process, or in Ray actors."""
