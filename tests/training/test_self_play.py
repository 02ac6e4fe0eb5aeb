"""`self_play`, and scripted policies."""

import json
import math
import sys
from collections import Counter as Tally
from dataclasses import replace

import av
import numpy as np
import pytest
import ray
from gymnasium import spaces
from pettingzoo import ParallelEnv
from typer.testing import CliRunner

import ray_rl
from ray_rl.cli import app
from ray_rl.config.self_play import SelfPlaySettings
from ray_rl.core import Episode
from ray_rl.core.errors import ConfigError
from ray_rl.env_runners.env_runner import EnvRunner
from ray_rl.storage import checkpoint
from ray_rl.storage.checkpoint import Checkpoint, PolicyState
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from ray_rl.training.league import League
from tests.multi_agent_envs import Comings, Scripted, Unlike

TICTACTOE = "classic/tictactoe-v3"
EVERY = {"snapshot_interval": 1, "pool_size": 3}


class HighCard(Scripted, ParallelEnv):
    """Both play 0, 1 or 2 for some rounds, and the higher sum wins. With `edge`, a tie goes to the first seat."""

    def __init__(self, rounds=1, edge=False, render_mode=None):
        self.possible_agents, self.rounds, self.edge, self.render_mode = ["north", "south"], rounds, edge, render_mode

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.t, self.turns, self.agents, self.played = 0, Tally(), self.possible_agents[:], []
        return {agent: self.observe(agent) for agent in self.agents}, {agent: {} for agent in self.agents}

    def render(self):
        return np.zeros((100, 300, 3), np.uint8) + 100

    def step(self, actions):
        self.t += 1
        self.turns.update(self.agents)
        self.played.append([int(actions[agent]) for agent in self.agents])
        north, south = np.sum(self.played, 0)
        over = self.t == self.rounds
        prize = over * float(np.sign(north - south + self.edge / 2))
        self.agents = [] if over else self.agents
        flags = (dict.fromkeys(actions, flag) for flag in (over, False, {}))
        return {agent: self.observe(agent) for agent in actions}, {"north": prize, "south": -prize}, *flags


def lowest(observation, mask):
    return np.flatnonzero(mask)[0]


def highest(observation, mask):
    return np.flatnonzero(mask)[-1]


class Climber:
    """Plays 0, 1, 2, 2, ... in each episode."""

    def reset(self):
        self.turn = -1

    def act(self, observation, mask):
        self.turn += 1
        assert self.turn == observation[1]
        return min(self.turn, 2)


def always(run, action):
    """Make `main` play this card."""
    weights = run.get_weights()["main"]
    (bias,) = (name for name in weights if "policy_head" in name and weights[name].shape == (3,))
    run.set_weights({"main": {bias: 50.0 * np.eye(3)[action]}})


def rates(result):
    return {
        name: [each[f"{kind}_rate"] for kind in ("win", "draw", "loss")] for name, each in result["opponents"].items()
    }


def test_main_learns_to_beat_its_past_and_its_rating_rises(trainer, framework):
    settings = {"self_play": {"snapshot_interval": 4}, "lr": 0.01, "evaluation_interval": 8, "evaluation_duration": 60}
    run = trainer(HighCard, framework=framework, **settings)
    result = [run.train() for _ in range(8)][-1]
    assert result["self_play"]["pool_size"] == 3 and result["self_play"]["elo"] > 1300
    assert list(result["learners"]) == ["main"]
    assert list(result["env_runners"]["module_episode_returns_mean"]) == ["main", "past"]
    win, draw, loss = rates(result["evaluation"])["random"]
    assert (win + draw, loss) == (1, 0) and 0.45 < win < 0.85
    assert ray_rl.load_policy(run.save()).act(np.zeros(2)) == 2


def test_only_mains_steps_are_kept_and_they_are_from_both_seats(trainer):
    run = trainer(HighCard, self_play=True, num_env_runners=0)
    run.train()
    rollout = run._run.runners.sample(0, 200, None).result()
    ((name, fragment),) = rollout.fragments.items()
    seats = Tally(fragment.steps["inputs"]["obs"]["obs"][fragment.steps["valid"]][:, 0].tolist())
    assert name == "main" and seats.total() == rollout.env_steps == 400 and 160 < seats[0] < 240


class Games(ray_rl.Callbacks):
    seen = []  # noqa: RUF012

    def on_episode_end(self, episode):
        self.seen.append(episode.env.played)


def test_an_opponent_stays_for_a_whole_episode_even_if_it_leaves_the_pool(trainer):
    settings = {"env_config": {"rounds": 5}, "train_batch_size": 6, "num_env_runners": 0, "callbacks": Games, "lr": 0}
    run = trainer(HighCard, self_play={"snapshot_interval": 1, "pool_size": 1}, **settings)
    for iteration in range(12):
        if iteration == 4:
            Games.seen.clear()
        always(run, iteration % 2)
        run.train()
    assert len(Games.seen) >= 8
    for played in Games.seen:  # main changes its card within each episode, and the other does not
        assert sorted(len(set(cards)) for cards in zip(*played, strict=True)) == [1, 2]


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "APPO"},
        {"algorithm": "DQN"},
        {"algorithm": "PQN", "min_sample_timesteps_per_iteration": 64},
        {"algorithm": "APEX_DQN"},
        {"model": {"core": "gru", "critic_input": "all"}},
    ],
)
def test_it_plays_a_masked_game_of_turns_under_any_algorithm(trainer, settings):
    run = trainer(TICTACTOE, self_play=EVERY | {"opponent_sampling": "prioritized"}, **settings)
    result = [run.train() for _ in range(4)][-1]
    assert result["learners"]["main"]["num_optimizer_steps_lifetime"] and result["self_play"]["pool_size"] == 3
    assert result["env_runners"]["episode_return_min"] == 0  # an illegal move would cost 1
    assert sum(rates(run.evaluate())["random"]) == pytest.approx(1)


def test_the_pool_and_the_ratings_survive_a_resume(trainer):
    run = trainer(HighCard, self_play=EVERY, lr=0.01)
    elo = [run.train() for _ in range(4)][-1]["self_play"]["elo"]
    before = checkpoint.read(run.save())
    assert list(before.pool) == ["past_0", "past_3", "past_4"] and before.elo == elo != 1200
    again = trainer(HighCard, checkpoint=run.save())
    restored = checkpoint.read(again.save())
    assert (restored.elo, [each.learner for each in restored.pool.values()]) == (
        elo,
        [each.learner for each in before.pool.values()],
    )
    again.train()
    assert list(checkpoint.read(again.save()).pool) == ["past_0", "past_4", "past_5"]
    past = [
        ray_rl.load_policy(each.save(), policy_id="past_4").inspect(np.zeros(2))["probabilities"]
        for each in (run, again)
    ]
    np.testing.assert_array_equal(*past)
    assert (
        json.loads((run.run_dir / "checkpoints/best/checkpoint.json").read_text())["score"]["metric"] == "self_play/elo"
    )


def test_a_restore_keeps_the_settings_and_replaces_an_opponent_whole(trainer):
    saved = trainer(TICTACTOE, self_play=EVERY | {"opponents": {"rival": lowest}}).save()
    again = trainer(checkpoint=saved, self_play={"opponents": {"rival": {"checkpoint": saved}}})
    assert rates(again.evaluate())["rival"] in ([0.5, 0, 0.5], [0, 1, 0])
    assert trainer(checkpoint=again.save(), self_play=True)._plan.settings.self_play.pool_size == 3


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_a_snapshot_can_be_trained_on(trainer, algorithm):
    run = trainer(HighCard, self_play=EVERY, algorithm=algorithm)
    run.train()
    policies = {"heir": {"checkpoint": run.save(), "policy_id": "past_1"}}
    heir = trainer(HighCard, algorithm=algorithm, multiagent={"policies": policies})
    np.testing.assert_equal(heir.get_weights()["heir"], run.get_weights()["main"])
    assert math.isfinite(heir.train()["learners"]["heir"]["total_loss"])


def test_a_snapshot_reaches_each_runner_once(trainer, monkeypatch):
    sent, add = Tally(), EnvRunner.add_snapshot
    monkeypatch.setattr(
        EnvRunner, "add_snapshot", lambda self, name, weights: (sent.update([name]), add(self, name, weights))
    )
    run = trainer(HighCard, self_play=EVERY, num_env_runners=2)
    for _ in range(5):
        run.train()
    assert sent == {f"past_{number}": 2 for number in range(5)}


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["PPO", "APPO"])
def test_a_runners_replacement_gets_the_pool(trainer, algorithm):
    self_play = {"snapshot_interval": 2, "opponents": {"low": lowest}}
    run = trainer(HighCard, self_play=self_play, algorithm=algorithm, local_mode=False, num_env_runners=1)
    run.train(), run.train()
    ray.kill(run._workers.env_runners.actors[0]._handle)
    result = [run.train() for _ in range(5)][-1]
    assert result["restarts"]["env_runners"] == 1 and result["self_play"]["pool_size"] == 4
    assert rates(run.evaluate())["low"][2] == 0


def league(**settings):
    """One with three snapshots, each rated 1200."""
    made = League(SelfPlaySettings(snapshot_interval=1, **settings), None)
    for iteration in range(3):
        made.after(start := Checkpoint({}, {"iteration": iteration}, {"main": PolicyState({}, {}, {})}))
    return made, replace(start, progress={"iteration": 2.5})


def games(snapshot, wins=0, draws=0, losses=0):
    prizes = [1] * wins + [0] * draws + [-1] * losses
    return [Episode(0, 1, {"main": [prize], "past": [-prize]}, snapshot=snapshot) for prize in prizes]


@pytest.mark.parametrize(
    ("sampling", "weights"), [("uniform", [1, 1, 1]), ("recent", [1, 2, 4]), ("prioritized", [0.02, 0.82, 0.26])]
)
def test_the_chances_of_each_snapshot(sampling, weights):
    made, later = league(opponent_sampling=sampling, first_self_share=0)
    made.after(later, games("past_0", wins=80) + games("past_1", losses=80))
    np.testing.assert_allclose(list(made.chances().values()), np.divide(weights, sum(weights)))


@pytest.mark.parametrize(
    ("settings", "chances"),
    [
        ({"pool_size": 2}, {"past_0": 0.3 + 0.35, "past_2": 0.35}),
        ({"pool_size": 2, "first_self_share": 0}, {"past_1": 0.5, "past_2": 0.5}),
        ({"pool_size": 1}, {"past_2": 1}),
    ],
)
def test_the_first_self_stays_for_its_share_of_the_games(settings, chances):
    made, _ = league(**settings)
    assert made.chances() == pytest.approx(chances)


def test_the_rating_settles_where_elos_model_gives_the_score():
    made, later = league()
    for _ in range(10):
        made.after(later, games("past_1", wins=60, draws=30, losses=10))
    assert made.elo == pytest.approx(1200 + 400 * math.log10(3), abs=0.1)


def test_evaluation_plays_each_opponent_from_both_seats_and_names_it_in_the_videos(trainer):
    other = trainer(HighCard, self_play=True)
    always(other, 2)
    opponents = {"low": lowest, "same": "tests.training.test_self_play:Climber", "stored": other.save()}
    settings = {"evaluation_duration": 3, "evaluation_config": {"record_env": True}, "evaluation_interval": 1, "lr": 0}
    run = trainer(HighCard, env_config={"rounds": 3, "edge": True}, self_play={"opponents": opponents}, **settings)
    always(run, 1)
    result = run.train()["evaluation"]
    assert rates(result) == {"low": [1, 0, 0], "same": [0.5, 0, 0.5], "stored": [0, 0, 1]}
    assert [each["elo"] for each in result["opponents"].values()] == pytest.approx(
        np.array([1, 0, -1]) * 400 * math.log10(9)
    )
    assert result["env_runners"]["num_episodes"] == 12
    assert [(video["opponent"], video["outcome"]) for video in result["videos"]] == [
        ("low", "win"),
        ("same", "win"),
        ("stored", "loss"),
    ]
    firsts = [next(av.open(video["path"]).decode(video=0)).to_ndarray(format="gray") for video in result["videos"]]
    assert all(frame.shape == (126, 300) and frame[:26].max() > 200 and frame[30:].max() < 120 for frame in firsts)
    assert np.abs(firsts[0][:26].astype(int) - firsts[1][:26]).max() > 100  # the captions differ
    assert rates(evaluate_checkpoint(run.save(), {}, trust_code=True)) == rates(result)


def test_the_best_checkpoint_is_the_one_that_scores_most_against_the_opponents(trainer):
    run = trainer(HighCard, self_play={"opponents": {"low": lowest, "high": highest}}, evaluation_interval=1, lr=0)
    for card in (0, 2, 1):
        always(run, card)
        assert run.train()["evaluation"]["episode_reward_mean"] == 0
    best = checkpoint.read(run.run_dir / "checkpoints/best")
    assert (best.iteration, best.score) == (2, {"metric": "evaluation/opponents/low+high", "value": 0.75})


def test_the_command_line_shows_who_wins_and_plays_new_opponents():
    settings = [f"env={TICTACTOE}", "self_play=true", "evaluation_interval=1", "train_batch_size=64", "run_dir=run"]
    shown = CliRunner().invoke(app, ["train", *settings, "stop.self_play/pool_size=1", "--local"]).output
    assert "| Elo 1" in shown and "| against random: " in shown
    opponents = ["self_play.opponents.itself=run", "self_play.opponents.low=tests.training.test_self_play:lowest"]
    shown = CliRunner().invoke(app, ["evaluate", "run", *opponents]).output
    assert (
        "against itself: " in shown
        and "Elo lead of +0." in shown
        and "against low: " in shown
        and "random" not in shown
    )


@pytest.mark.parametrize("stored", [{"scripted": "trap:play"}, {"scripted": {"$path": "trap:play"}}, "trap:play"])
@pytest.mark.parametrize("name", ["bot", "env_config"])
def test_a_checkpoint_imports_no_player_without_trust(trainer, tmp_path, monkeypatch, name, stored):
    (tmp_path / "trap.py").write_text("play = print")
    monkeypatch.syspath_prepend(tmp_path)
    saved = trainer(TICTACTOE, self_play=True).save()
    manifest = checkpoint.read(saved)
    settings = manifest.settings | {"self_play": {"opponents": {name: stored}}}
    checkpoint.write(replace(manifest, settings=settings), tmp_path / "changed")
    for opening in (lambda: evaluate_checkpoint("changed", {}), lambda: trainer(checkpoint="changed")):
        with pytest.raises(ray_rl.RayRLError, match=r"trust_code|opponents"):
            opening()
    assert "trap" not in sys.modules


def against(player, **more):
    return {
        "policies": {"learner": {}, "bot": {"scripted": player}},
        "policy_mapping_fn": {"north": "learner", "south": "bot"},
        **more,
    }


def test_a_policy_learns_against_a_scripted_one_in_any_mapping(trainer, local_mode):
    settings = {"env_config": {"rounds": 3}, "lr": 0.01, "train_batch_size": 256, "local_mode": local_mode}
    run = trainer(HighCard, multiagent=against(Climber), **settings)
    result = [run.train() for _ in range(6)][-1]
    assert list(result["learners"]) == ["learner"]
    assert result["env_runners"]["module_episode_returns_mean"]["bot"] < -0.7
    assert rates(run.evaluate()) == {"bot": [1, 0, 0]}
    assert ray_rl.load_policy(run.save()).act(np.zeros(2)) in (1, 2)
    with pytest.raises(ConfigError, match=r"policies\.bot\.scripted"):
        evaluate_checkpoint(run.save(), {"env": HighCard})
    for entries in ({"learner": {"scripted": "random"}}, {"bot": {"checkpoint": "elsewhere"}}):
        with pytest.raises(ConfigError, match="cannot be changed in evaluating"):
            evaluate_checkpoint(run.save(), {"multiagent": {"policies": entries}})
    given = {"env": HighCard, "multiagent": {"policies": {"bot": {"scripted": highest}}}}
    assert rates(evaluate_checkpoint(run.save(), given))["bot"][0] == 0


def test_random_takes_any_spaces_and_repeats_with_the_seed(trainer):
    multiagent = {"policies": {"A": {}, "B": {"scripted": "random"}, "C": {"scripted": "random"}}}
    runs = [trainer(Unlike, multiagent=multiagent, model={"critic_input": "all"}, algorithm="SAC") for _ in range(2)]
    assert runs[0].train()["learners"] == runs[1].train()["learners"]


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"self_play": True}, "a game of several agents"),
        (Unlike, {"self_play": True}, "one policy takes every seat"),
        (Comings, {"self_play": True, "multiagent": {"policies": ["a"]}}, "leave out multiagent"),
        (Comings, {"self_play": {"pool": 3}}, "known ones are .*pool_size"),
        (Comings, {"self_play": {"opponents": ["random"]}}, "should map a name"),
        (Comings, {"self_play": {"opponents": {"main": "random"}}}, "self-play's own name"),
        (Comings, {"self_play": {"opponents": {"old": "nowhere"}}}, "no checkpoint at.*An opponent is random, a"),
        (Comings, {"self_play": {"opponents": {"old": {"checkpoint": "x", "policyid": 1}}}}, "the key 'policyid'"),
        (HighCard, {"multiagent": against("randon")}, "should be random, a function"),
        (HighCard, {"multiagent": against("random", policies_to_train=["bot"])}, "cannot learn"),
        (HighCard, {"multiagent": {"policies": {"bot": {"scripted": "random", "lr": 1}}}}, "the policy is scripted"),
        (HighCard, {"multiagent": {"policies": {"bot": {"scripted": "random"}}}}, "nothing would learn"),
        (HighCard, {"multiagent": against(lambda observation, mask: 3)}, r"'south', chose 3.*are \[0, 1, 2\]"),
        (HighCard, {"multiagent": against(lambda observation: 0)}, "'bot', as agent 'south', failed"),
    ],
)
def test_what_cannot_be_done_is_named(trainer, env, settings, message):
    with pytest.raises(ray_rl.RayRLError, match=message):
        trainer(env, **settings).train()
