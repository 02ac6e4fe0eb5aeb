"""The torch backend, `ops.py`. Its fast update loop is built on `recording.py`, `memory.py` and `kernels.py`."""
