"""The torch backend, `ops.py`. It compiles a step to a `Program`, with `compiler.py`, `memory.py` and `kernels.py`."""
