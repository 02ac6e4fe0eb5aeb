"""SBX, which is Stable-Baselines3 in JAX. It runs in an environment of its own: `make .venv-sbx/.installed`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import jax
from sbx import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.rows import LR, SAC_FRAGMENT, SAC_WAIT, Row
from benchmarks.sides import Iterate, Totals, Work


@contextmanager
def start(row: Row) -> Iterator[Iterate]:
    """The warm-up iterations take in its compilation."""
    common = {"batch_size": row.minibatch, "learning_rate": LR, "policy_kwargs": {"net_arch": list(row.hiddens)}}
    with closing(DummyVecEnv([row.make_env] * row.envs)) as envs:
        if row.name == "sac":
            rounds = {"train_freq": SAC_FRAGMENT, "gradient_steps": SAC_FRAGMENT, "learning_starts": SAC_WAIT}
            model = SAC("MlpPolicy", envs, **rounds, **common)
        else:
            model = PPO("MlpPolicy", envs, n_steps=row.batch // row.envs, n_epochs=row.epochs, **common)
        work = Work()
        buffer = model.replay_buffer if row.name == "sac" else model.rollout_buffer
        work.watch(buffer, "_get_samples", lambda samples, *_, **__: len(samples.actions))

        def iterate() -> Totals:
            env_steps = model.learn(row.batch, reset_num_timesteps=False).num_timesteps
            updates = int(jax.block_until_ready(model.policy.actor_state).step)
            return Totals(env_steps, updates, work.samples)

        yield iterate
