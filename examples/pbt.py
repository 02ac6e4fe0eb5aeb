"""Population-based training: poor trials take over a good one's weights, and go on with mutated settings."""

from ray import tune
from ray.tune.schedulers import PopulationBasedTraining

import ray_rl

SCORE = "evaluation/env_runners/episode_return_mean"

space = {
    "env": "CartPole-v1",
    "lr": tune.grid_search([1e-3, 1e-4, 1e-5, 1e-6]),
    "clip_param": 0.2,
    # With no actors, a trial needs one CPU.
    "num_env_runners": 0,
    "evaluation_num_env_runners": 0,
    "evaluation_interval": 1,
}
mutations = {"lr": tune.loguniform(1e-4, 3e-3), "clip_param": tune.uniform(0.1, 0.3)}
scheduler = PopulationBasedTraining(
    "training_iteration", perturbation_interval=3, hyperparam_mutations=mutations, synch=True
)
tune_config = tune.TuneConfig(metric=SCORE, mode="max", scheduler=scheduler, reuse_actors=True)
run_config = tune.RunConfig(stop={"training_iteration": 9})
results = tune.Tuner(ray_rl.trainable("PPO"), param_space=space, tune_config=tune_config, run_config=run_config).fit()

for result in results:
    print(f"Ended with lr {result.config['lr']!r}: {result.path}")
