from tests.pipeline.test_replay import Dial  # noqa: F401
