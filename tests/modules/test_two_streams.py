"""Critics whose observation and action have layers of their own."""

import pytest

import ray_rl
from tests.algorithms.quick import untraced
from tests.helpers import arrays_of

MODEL = {"fcnet_hiddens": [6], "fusionnet_hiddens": [5, 4]}


@pytest.mark.parametrize("memory", [{}, {"use_lstm": True, "lstm_cell_size": 3}], ids=["plain", "recurrent"])
def test_every_layer_learns_and_the_run_goes_on_from_its_checkpoint(trainer, framework, without_xla, memory):
    backend = untraced(framework) if memory else {"framework": framework}
    run = trainer("Pendulum-v1", algorithm="SAC", model=MODEL | memory, **backend)
    before = arrays_of(run.save("before"), "weights/critic/q1/")
    run.train()
    after = arrays_of(path := run.save("after"), "weights/critic/q1/")
    kernels = [array.shape for name, array in before.items() if name.endswith("kernel")]
    assert sorted(kernels) == [(1, 6), (3, 6), (6, 1), (12, 5), (16, 6), (17, 4)]
    assert all((after[name] != array).any() for name, array in before.items())
    assert trainer(checkpoint=path, compile_updates=False).train()["training_iteration"] == 2


def test_an_algorithm_without_critics_refuses_them(trainer):
    with pytest.raises(ray_rl.ConfigError, match="fusionnet_hiddens would have no effect without critics"):
        trainer("Pendulum-v1", model=MODEL)
