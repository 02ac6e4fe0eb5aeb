"""Confirming the best checkpoint of a run that is behind a URI."""

import pytest

from tests.training.levers import FAINTLY, LENGTH, given, opened, train


@pytest.mark.slow
def test_a_run_in_a_store_confirms_a_checkpoint_that_only_the_store_has(s3):
    uri = s3("run")
    with pytest.raises(KeyboardInterrupt), opened(run_dir=uri) as trainer:
        train(trainer, 0, 3, 1, firmly=FAINTLY, save=True)
        raise KeyboardInterrupt
    with opened(resume=True, run_dir=uri) as trainer:
        train(trainer, 2, firmly=FAINTLY)
    assert given(uri) == (3, 3 * LENGTH)
    assert list(trainer.history()["training_iteration"]) == [1, 2, 3, 4]
