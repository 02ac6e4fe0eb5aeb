"""Every Python process that a test starts runs this first.

Most of them do little but import, and a quarter of that time would go on looking for garbage among the new modules.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
