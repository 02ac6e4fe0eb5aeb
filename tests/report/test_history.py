import json

from ray_rl.report.history import MOST_POINTS, MOST_VIDEOS, History


def result(iteration, score=1.0, *, evaluated=None, filmed=False, restarts=0):
    means = {"episode_return_mean": score, "module_episode_returns_mean": {"p": score}}
    made = {
        "training_iteration": iteration,
        "num_env_steps_sampled_lifetime": 10 * iteration,
        "time_total_s": iteration / 2,
        "env_runners": means | {"videos": []},
        "learners": {"p": {"total_loss": 1 / iteration}},
        "timers": dict.fromkeys(("env_s", "acting_s", "waiting_s", "learning_s", "evaluation_s"), 0.1) | {"other_s": 0},
        "restarts": {"env_runners": restarts},
    }
    video = {"path": f"/gone/{evaluated}.mp4", "episode_return": score, "frames": 3, "weights_iteration": evaluated}
    evaluation = {"env_runners": means, "weights_iteration": evaluated, "videos": [video] * filmed}
    return made | ({"evaluation": evaluation} if evaluated else {})


def shown(results):
    history = History({})
    for each in results:
        history.add(each)
    return json.loads(json.dumps(history.to_json(), allow_nan=False))


def test_a_late_score_and_its_video_are_pinned_once_to_the_iteration_that_earned_them():
    results = [result(1, 5, evaluated=1, filmed=True), result(2, 5, evaluated=1), result(3, 5, evaluated=1)]
    found = shown([*results, result(4, 9, evaluated=2, filmed=True), result(5, 9, evaluated=2)])
    for series in ("evaluation", "videos"):
        assert [(p["iteration"], p["steps"], p["seconds"], p["score"]) for p in found[series]] == [
            (1, 10, 0.5, 5),
            (2, 20, 1, 9),
        ]


def test_a_long_run_keeps_its_first_best_and_last_and_all_its_time():
    found = shown(result(i, 99 if i == 7778 else i % 7, evaluated=i, filmed=True) for i in range(1, 20_001))
    for series, most in (("training", MOST_POINTS), ("evaluation", MOST_POINTS), ("videos", MOST_VIDEOS)):
        iterations = [point["iteration"] for point in found[series]]
        assert most / 2 <= len(iterations) <= most + 2
        assert iterations == sorted(set(iterations))
        assert {1, 7778, 20_000} <= set(iterations)
    assert round(found["timers"]["env_s"]) == 2000


def test_restarts_are_events_and_an_unknown_return_is_a_gap():
    found = shown([result(1, float("nan")), result(2, restarts=2), result(3, restarts=2), result(4, restarts=3)])
    assert [(event["iteration"], event["count"]) for event in found["restarts"]] == [(2, 2), (4, 1)]
    assert found["training"][0]["score"] is None


def test_a_last_result_with_two_rounds_videos_gives_each_its_own_score():
    last = result(3, 9, evaluated=3, filmed=True)
    last["evaluation"]["videos"] += result(2, 4, evaluated=2, filmed=True)["evaluation"]["videos"]
    found = shown([result(1, evaluated=1), result(2, evaluated=1), last])
    assert [(point["steps"], point["score"]) for point in found["videos"]] == [(20, 4), (30, 9)]


def with_training_video(made):
    made["env_runners"]["videos"] = [
        {"path": "a.mp4", "episode_return": 1, "frames": 3, "weights_iteration": made["training_iteration"] - 1}
    ]
    return made


def test_training_videos_crowd_out_none_of_evaluations():
    found = shown(with_training_video(result(i, evaluated=i, filmed=True)) for i in range(1, 151))
    assert [point["iteration"] for point in found["videos"] if point["pool"] == "evaluation"] == [*range(1, 151)]


def test_a_restored_runs_first_video_is_where_it_starts():
    assert [shown([with_training_video(result(first))])["videos"][0]["steps"] for first in (1, 101)] == [0, 1010]


def test_the_score_leaves_out_frozen_policies():
    made = result(1, 0, evaluated=1)
    made["env_runners"]["module_episode_returns_mean"] |= {"p": 0.5, "frozen": -0.5, "unused": None}
    assert [shown([made])[series][0]["score"] for series in ("training", "evaluation")] == [0.5, 0.5]
