"""The TensorFlow backend. Importing it loads TensorFlow without the start-up notes, unless its log level is set."""

import os
import sys


def _import_quietly() -> None:
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
    # Some notes are written from C++ before the level is read.
    stderr = os.dup(2)
    silence = os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(silence, 2)
        import tensorflow

        tensorflow.config.list_physical_devices()
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        os.close(silence)


if "tensorflow" not in sys.modules and "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
    _import_quietly()
