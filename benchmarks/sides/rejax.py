"""rejax, whose env and learner are one JAX program. It has an environment of its own: `make .venv-rejax/.installed`."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
from rejax import PPO

from benchmarks.rows import LR, Row
from benchmarks.sides import Iterate, Totals


@contextmanager
def start(row: Row) -> Iterator[Iterate]:
    """On gymnax's CartPole. The warm-up iterations take in its compilation."""
    ppo = PPO.create(
        env="CartPole-v1",
        agent_kwargs={"hidden_layer_sizes": row.hiddens, "activation": "tanh"},
        num_envs=row.envs,
        num_steps=row.batch // row.envs,
        num_minibatches=row.batch // row.minibatch,
        num_epochs=row.epochs,
        learning_rate=LR,
    )
    train_iteration = jax.jit(ppo.train_iteration)
    state = ppo.init_state(jax.random.PRNGKey(0))

    def iterate() -> Totals:
        nonlocal state
        state = jax.block_until_ready(train_iteration(state))
        updates = int(state.actor_ts.step)
        return Totals(int(state.global_step), updates, updates * ppo.minibatch_size)

    yield iterate
