"""A sweep over PPO's learning rate, in which ASHA stops the poor trials early."""

from ray import tune
from ray.tune.schedulers import ASHAScheduler

import ray_rl

SCORE = "evaluation/env_runners/episode_return_mean"

space = {
    "env": "CartPole-v1",
    "lr": tune.grid_search([1e-3, 1e-4, 1e-5, 1e-6]),
    # With no actors, a trial needs one CPU.
    "num_env_runners": 0,
    "evaluation_num_env_runners": 0,
    "evaluation_interval": 3,
}
scheduler = ASHAScheduler(max_t=12, grace_period=3, reduction_factor=2)
tune_config = tune.TuneConfig(metric=SCORE, mode="max", scheduler=scheduler, reuse_actors=True)
results = tune.Tuner(ray_rl.trainable("PPO"), param_space=space, tune_config=tune_config).fit()

best = results.get_best_result()
print(f"Best lr: {best.config['lr']:g}. Its checkpoint: {best.checkpoint.path}")
