"""Videos and live windows of episodes.

In a runner, a `Recorder` encodes H.264 files and a `FrameSender` sends live frames. On the driver, a
`VideoDownloader` fetches the files into the run's folder and a `Window` shows the frames.
"""
