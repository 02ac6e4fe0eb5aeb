import os
import runpy
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from ray_rl.video import viewer


@pytest.mark.parametrize(("platform", "looks"), [("darwin", 4), ("linux", 2)])
def test_a_visibility_of_0_is_a_minimised_window_on_macos_and_a_closed_one_elsewhere(monkeypatch, platform, looks):
    frame = viewer.HEADER.pack(1, 1) + bytes(3)
    cv2 = Mock(WINDOW_AUTOSIZE=1, WINDOW_GUI_NORMAL=2, error=OSError)
    cv2.getWindowProperty.side_effect = [1, 0, 0, -1]
    reading, writing = os.pipe()
    with open(reading, "rb") as frames, open(writing, "wb", buffering=0) as sender, monkeypatch.context() as patch:
        sender.write(frame)
        patch.setitem(sys.modules, "cv2", cv2)
        patch.setattr(sys, "stdin", SimpleNamespace(buffer=frames))
        patch.setattr(sys, "platform", platform)
        runpy.run_path(viewer.__file__)["main"]("title")
    assert cv2.getWindowProperty.call_count == looks
