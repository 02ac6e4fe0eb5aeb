import numpy as np
import pytest

import ray_rl
from ray_rl.storage import checkpoint
from tests.helpers import arrays_of, assert_close, metrics_of, painted_steps
from tests.report.test_page import data_of
from tests.scripted import Counter, Target, events


def score(evaluation):
    return evaluation["env_runners"]["episode_return_mean"]


def test_short_episodes_are_not_favoured(trainer):
    assert score(trainer(Counter, env_config={"lengths": [1, 100]}, evaluation_duration=10).evaluate()) == 50.5


def test_seven_episodes_from_three_actors_are_exactly_seven_each_round(trainer, local_mode, tmp_path):
    config = {"env_config": {"lengths": [2, 9], "log": str(tmp_path / "log")}}
    run = trainer(
        Counter,
        local_mode=local_mode,
        num_env_runners=0,
        evaluation_num_env_runners=3,
        evaluation_duration=7,
        evaluation_config=config,
    )
    for rounds in (1, 2):
        evaluation = run.evaluate()
        assert evaluation["env_runners"]["num_episodes"] == 7
        assert score(evaluation) == pytest.approx((4 * 2 + 3 * 9) / 7)
        resets = [env for env, _ in events(tmp_path / "log", "seed") if env != "0.0"]
        assert len(resets) == 7 * rounds + 3  # the first actor plays its first three again, to check the env's seeding


def test_more_actors_than_episodes(trainer):
    assert (
        trainer(Counter, evaluation_num_env_runners=3, evaluation_duration=2).evaluate()["env_runners"]["num_episodes"]
        == 2
    )


def test_an_endless_episode_ends_at_the_cap_says_so_and_its_video_plays(trainer, caplog):
    config = {"env_config": {"lengths": [10**9]}, "record_env": True}
    evaluation = trainer(
        Counter, evaluation_config=config, evaluation_max_episode_steps=8, evaluation_duration=2
    ).evaluate()
    assert (score(evaluation), evaluation["env_runners"]["num_episodes_capped"]) == (8, 2)
    assert "2 of 2 evaluation episodes were ended at 8 steps (evaluation_max_episode_steps)" in caplog.text
    assert painted_steps(evaluation["videos"][0]["path"]) == list(range(9))


def test_every_result_has_a_score_and_only_new_videos(trainer):
    run = trainer(Counter, evaluation_interval=3, evaluation_config={"record_env": True})
    evaluations = [run.train()["evaluation"] for _ in range(7)]
    assert [evaluation["weights_iteration"] for evaluation in evaluations] == [1, 1, 3, 3, 3, 6, 6]
    assert [len(evaluation["videos"]) for evaluation in evaluations] == [1, 0, 1, 0, 0, 1, 0]
    assert trainer(checkpoint=run.save(), env=Counter).train()["evaluation"]["weights_iteration"] == 8
    assert run.evaluate().keys() == evaluations[0].keys()


def test_evaluation_is_greedy_unless_told_to_explore(trainer):
    greedy, exploring = (trainer(Target, evaluation_config=config).evaluate() for config in ({}, {"explore": True}))
    assert score(greedy) == pytest.approx(-1, abs=0.1)  # the untrained mean is the middle of the Box, 6
    assert score(exploring) < -1.5


class SlowTarget(Target):
    def step(self, action):
        import time

        time.sleep(0.5)
        return super().step(action)

    def render(self):
        return np.full((8, 8, 3), 99, np.uint8)


@pytest.mark.slow
def test_slow_parallel_evaluation_credits_the_weights_that_earned_each_score(trainer):
    run = trainer(
        Target,
        local_mode=False,
        num_env_runners=0,
        lr=1e-3,
        evaluation_interval=1,
        evaluation_duration=1,
        evaluation_parallel_to_training=True,
        evaluation_config={"env": SlowTarget, "record_env": True},
        stop={"evaluation/weights_iteration": 4},
    )
    results, earned = [], {}
    while not (results and results[-1]["done"]):
        results.append(run.train())
        earned[len(results)] = -abs(ray_rl.load_policy(run.save()).act([1.0])[0] - 7)

    assert any(result["evaluation"]["weights_iteration"] < result["training_iteration"] - 1 for result in results)
    assert results[-1]["evaluation"]["weights_iteration"] == len(results)  # stopping waited for the last round
    evaluations = [result["evaluation"] for result in metrics_of(run.run_dir)]
    for evaluation in evaluations:
        assert score(evaluation) == pytest.approx(earned[evaluation["weights_iteration"]], abs=1e-5)
    videos = [video for evaluation in evaluations for video in evaluation["videos"]]
    assert len(videos) >= 3
    for video in videos:
        assert video["episode_return"] == pytest.approx(earned[video["weights_iteration"]], abs=1e-5)
    best = max(videos, key=lambda video: video["episode_return"])["weights_iteration"]
    assert checkpoint.read(run.run_dir / "checkpoints/best").iteration == best
    assert_close(
        arrays_of(run.run_dir / "checkpoints/best"), arrays_of(run.run_dir / f"checkpoints/iteration_{best:06d}"), 0
    )


def test_runner_evaluator_and_loaded_policy_normalise_alike(trainer, local_mode):
    class Echo(Counter):
        """Pays the action itself, so that a score shows exactly what the policy did."""

        action_space = Target.action_space

        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, float(action[0]), *rest

    model = {"log_std_init": -20}  # so that the runners' samples are the evaluator's greedy actions
    run = trainer(
        Echo,
        env_config={"offset": 1000, "lengths": [4]},
        observation_filter="MeanStdFilter",
        model=model,
        lr=0,
        train_batch_size=400,
        local_mode=local_mode,
    )
    unnormalised = run.train()["episode_reward_mean"]
    statistics = arrays_of(path := run.save("before"), "statistics")
    assert_close(statistics, {"statistics/count": 400, "statistics/obs/mean": [1001.5], "statistics/obs/var": [1.25]})
    policy = ray_rl.load_policy(path)
    expected = sum(float(policy.act([1000 + t])[0]) for t in range(4))
    assert abs(expected - unnormalised) > 1e-3
    assert score(run.evaluate()) == pytest.approx(expected, abs=1e-5)
    assert_close(arrays_of(run.save("after"), "statistics"), statistics, 0)
    assert run.train()["episode_reward_mean"] == pytest.approx(expected, abs=1e-5)
    fresh_actors = trainer(checkpoint=path, env=Echo)
    assert fresh_actors.train()["episode_reward_mean"] == pytest.approx(expected, abs=1e-5)


def test_a_last_result_that_spans_two_parallel_rounds_keeps_both_scores(trainer):
    parallel = {"evaluation_interval": 1, "evaluation_parallel_to_training": True, "evaluation_duration": 1}
    with trainer(Counter, **parallel, stop={"training_iteration": 3}) as run:
        evaluation = run.fit(verbose=False)["evaluation"]
    (earlier,) = evaluation["earlier_rounds"]
    assert (earlier["weights_iteration"], earlier["episode_reward_mean"], evaluation["weights_iteration"]) == (2, 5, 3)
    assert [point["iteration"] for point in data_of(run.run_dir / "index.html")[0]["evaluation"]] == [1, 2, 3]
