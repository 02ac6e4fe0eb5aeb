import logging
import os
import tempfile
from pathlib import Path

import av
import numpy as np
import psutil
import pytest

from ray_rl.core.errors import WorkerError
from ray_rl.video import recorder as recorder_module
from ray_rl.video.download import VideoDownloader
from ray_rl.video.encoder import VideoEncoder
from ray_rl.video.frames import Renderer
from ray_rl.video.recorder import Recorder
from tests.helpers import decode


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    yield
    assert not list((tmp_path / "scratch").iterdir())


def record(frames, fps=30, read=Recorder.read):
    """Record these frames as one episode and deliver it to ./videos."""
    frames, now = iter(frames), []
    recorder = Recorder(Renderer(lambda index: now[-1], "Painter"), fps)
    try:
        now[:] = [next(frames)]
        recorder.begin(0, "clip", 3)
        for now[0] in frames:
            if recorder.active:
                recorder.capture(0)
        recorder.end(0, 1.5)
        methods = {"read_video": read, "discard_video": Recorder.discard}
        return VideoDownloader(Path("videos")).receive(
            recorder.collect(), lambda m, *a: methods[m](recorder, *a), "node"
        )
    finally:
        recorder.close()


def red(height=75, width=101, channels=(255, 0, 0), dtype=np.uint8):
    return np.tile(np.array(channels, dtype), (height, width, 1))


def test_a_video_is_h264_in_yuv420p_with_its_index_first():
    (video,) = record([red()] * 3)
    assert video == {
        "path": "videos/clip.mp4",
        "node_id": "node",
        "episode_return": 1.5,
        "frames": 3,
        "weights_iteration": 3,
        "selected": "first",
    }
    with av.open(video["path"]) as container:
        assert (container.streams.video[0].codec_context.name, container.streams.video[0].pix_fmt) == (
            "h264",
            "yuv420p",
        )
    data = Path(video["path"]).read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


@pytest.mark.parametrize(
    ("frames", "colour"),
    [
        ([red()] * 2, (255, 0, 0)),
        ([red(1, 1)] * 2, (255, 0, 0)),
        ([red(channels=(255, 0, 0, 128))] * 2, (255, 0, 0)),
        ([red(channels=(1, 0, 0), dtype=np.float32)] * 2, (255, 0, 0)),
        ([red(dtype=np.float64)] * 2, (255, 0, 0)),
        ([red(dtype=np.int64)] * 2, (255, 0, 0)),
        ([red().transpose(1, 0, 2)] * 2, (255, 0, 0)),
        ([[red(channels=(0, 0, 0)), red()]] * 2, (255, 0, 0)),
        ([red(), red(30, 200)], (255, 0, 0)),
        ([red(720, 1280, (30, 200, 90))] * 2, (30, 200, 90)),
        ([np.full((75, 101), 90, np.uint8)] * 2, (90, 90, 90)),
        ([red(channels=(90,))] * 2, (90, 90, 90)),
    ],
)
def test_odd_frames_decode_and_keep_their_colour(frames, colour):
    decoded = decode(record(frames)[0]["path"])
    assert len(decoded) == 2
    assert np.abs(decoded.astype(int) - colour).max() <= 4


def test_a_dark_float_frame_after_a_bright_one_stays_dark():
    decoded = decode(record([red(dtype=float), red(channels=(1, 1, 1), dtype=float)])[0]["path"])
    assert decoded[1].max() < 8


def test_black_frames_get_a_warning(caplog):
    assert len(record([red(channels=(0, 0, 0))] * 2)) == 1
    assert "Every frame that Painter rendered was black" in caplog.text


def assert_failed(videos, caplog, cause):
    assert videos == []
    assert not list(Path().glob("videos/*")) + list(Path().glob("videos/.*"))
    (logged,) = caplog.records
    assert logged.levelno == logging.ERROR
    assert cause in logged.message


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        ([None], "Painter.render() returned None, so there is nothing to record"),
        ([red(), None], "returned None"),
        (["+--+"], "returned '+--+'"),
        ([np.zeros((3, 40, 50))], "an array of shape (3, 40, 50)"),
    ],
)
def test_something_that_is_no_frame_leaves_an_error_and_no_file(caplog, frames, cause):
    assert_failed(record(frames), caplog, cause)


def test_an_encoder_that_fails_leaves_an_error_and_no_file(caplog):
    assert_failed(record([red(2, 40_000)]), caplog, "encoding Painter failed")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("side", ["recording", "receiving"])
def test_a_full_disk_leaves_an_error_and_no_file(caplog, monkeypatch, side):
    if side == "recording":
        monkeypatch.setattr(recorder_module, "VideoEncoder", lambda path, *rest: VideoEncoder(Path("/dev/full"), *rest))
    else:
        real = Path.open

        def full(path, mode="r", *args, **options):
            if mode == "xb":
                path.touch()
                return open("/dev/full", "wb")
            return real(path, mode, *args, **options)

        monkeypatch.setattr(Path, "open", full)
    assert_failed(record([red()] * 2), caplog, "No space left")


def test_a_video_arrives_whole_in_many_chunks_and_a_cut_transfer_leaves_nothing(monkeypatch):
    def cut(recorder, key, offset):
        if offset:
            raise WorkerError("lost")
        return recorder.read(key, offset)

    monkeypatch.setattr(recorder_module, "CHUNK_BYTES", 100)
    with pytest.raises(WorkerError):
        record([red()] * 9, read=cut)
    assert not list(Path().glob("videos/*")) + list(Path("scratch").iterdir())
    assert len(decode(record([red()] * 9)[0]["path"])) == 9


@pytest.mark.slow
def test_memory_files_and_threads_stay_flat():
    process, rng, sizes = psutil.Process(), np.random.default_rng(0), []
    background = rng.integers(0, 255, (60, 80, 3), np.uint8).repeat(8, 0).repeat(8, 1)

    def long_episode():
        for t in range(2000):
            sizes.append(process.memory_info().rss)
            yield np.roll(background, t, 1)

    assert record(long_episode())[0]["frames"] == 2000
    assert max(sizes) - sizes[0] < 200e6

    def usage():
        return process.memory_info().rss, (process.num_fds(), process.num_threads(), len(process.children()))

    memory, handles = usage()
    for _ in range(50):
        record([background] * 5)
    assert len(list(Path("videos").iterdir())) == 51
    assert usage()[0] - memory < 40e6
    assert all(now <= before for now, before in zip(usage()[1], handles, strict=True))


def test_a_tiny_frame_is_enlarged_with_sharp_cells():
    encoder, frame = VideoEncoder(Path("tiny.mp4"), 10), np.zeros((10, 10, 3), np.uint8)
    frame[1, 2] = 255
    encoder.add(frame)
    encoder.finish()
    with av.open("tiny.mp4") as video:
        shown = next(video.decode()).to_ndarray(format="gray")
    assert shown.shape == (320, 320) and shown[34:62, 66:94].min() > 220 and shown[:30].max() < 30
