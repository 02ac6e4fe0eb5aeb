"""Runs whose simulators call in, over real sockets."""

import json
import math
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from shutil import which

import numpy as np
import pytest
from typer.testing import CliRunner

import ray_rl
from ray_rl.cli import app
from ray_rl.core.errors import ConfigError, EnvError, SpecError
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.external import envs, listener, protocol, server
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient
from ray_rl.resolver import settings_file
from ray_rl.storage import checkpoint
from ray_rl.training.best import judge
from ray_rl.training.best.keeper import is_confirmed
from tests.conftest import ROOT
from tests.external.callers import JSON, SPACES, Caller, free_port, in_thread, send
from tests.helpers import eventually, metrics_of

EXAMPLES = ROOT / "examples" / "external"
CARTPOLE = {name: settings_file.read(EXAMPLES / "cartpole.yaml").values[name] for name in SPACES}
FIRST = {"episode": "e", "observation": [0]}
HEAD = "POST /act HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
REPLAY = {"num_steps_sampled_before_learning_starts": 8, "min_sample_timesteps_per_iteration": 24}


@pytest.fixture(autouse=True)
def plain_surroundings(monkeypatch):
    monkeypatch.delenv("RAY_RL_TOKEN", raising=False)
    monkeypatch.setattr(server, "_LINGER_S", 0.05)


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def listening(trainer, port):
    """Makes a trainer whose iteration is `steps` env steps."""

    def make(steps=8, external_env=None, **settings):
        defaults = SPACES | {"train_batch_size": steps, "num_envs_per_env_runner": 1, "stop": {"time_total_s": 200}}
        return trainer(external_env={"port": port} | (external_env or {}), **defaults | settings)

    return make


@pytest.fixture
def fragments(monkeypatch):
    """Those that the learner was sent."""
    fragments = []
    receive = EnvRunnerClient.receive

    def keeping(self, index, rollout, iteration):
        fragments.append(rollout.fragments[DEFAULT_POLICY])
        receive(self, index, rollout, iteration)

    monkeypatch.setattr(EnvRunnerClient, "receive", keeping)
    return fragments


@pytest.fixture
def learned(fragments):
    """Gives the steps that the learner was sent, as (observation, reward, terminated, truncated)."""

    def steps():
        found = []
        for each in (fragment.steps for fragment in fragments):
            columns = each["inputs"]["obs"]["obs"][..., 0], each["reward"], each["terminated"], each["truncated"]
            found += zip(*(column[each["valid"]].tolist() for column in columns), strict=True)
        return sorted(found)

    return steps


def episodes_of(training):
    runners = training.result(60)["env_runners"]
    return runners["num_episodes"], runners["episode_return_mean"]


def test_a_repeated_request_gets_the_same_answer_and_is_learned_once(listening, port, learned):
    training = in_thread(listening(4, action_space={"type": "Box", "shape": [1]}).train)
    for name in "ab":
        caller = Caller(port, name)
        for observation, reward in [(0, 0), (1, 5)]:
            assert caller.step(observation, reward) == caller.repeat()
        assert caller.step(2, 7, terminated=True) == {"action": None, "logp": None, "state": None}
        if name == "a":
            assert caller.repeat()["action"] is None
    assert episodes_of(training) == (2, 12)
    assert learned() == [(0, 5, False, False)] * 2 + [(1, 7, True, False)] * 2


@pytest.mark.parametrize("sends_state", [True, False])
def test_identical_steps_all_count(listening, port, caplog, sends_state):
    training = in_thread(listening(8).train)
    for first_reward in (0, 1):  # in the second episode, even the first two requests are alike
        caller = Caller(port, sends_state=sends_state)
        for reward in (first_reward, 1, 1, 1):
            caller.step(0, reward)
        caller.step(0, 1, truncated=True)
    assert episodes_of(training) == (2, 4)
    assert ("does not send state back" in caplog.text) != sends_state


def test_a_vanished_simulators_episode_is_cut_off_bootstrapped_and_not_reported(listening, port, learned, caplog):
    training = in_thread(listening(5, {"episode_timeout_s": 1, "max_episodes": 1}).train)
    vanishing = Caller(port, "vanishing")
    for observation in (10, 11, 12):
        vanishing.step(observation, 100)
    eventually(lambda: "'vanishing' was cut off" in caplog.text)
    Caller(port).play(3)
    assert episodes_of(training) == (1, 3)
    assert learned()[3:] == [(10, 100, False, False), (11, 100, False, True)]


def test_a_restarted_simulator_may_use_its_episodes_name_again(listening, port, learned):
    training = in_thread(listening(4, {"max_episodes": 1}).train)
    killed = Caller(port)
    killed.step(10)
    killed.step(11, 100)
    Caller(port).play(3)
    assert episodes_of(training) == (1, 3)
    assert learned()[3:] == [(10, 100, False, True)]


def test_an_episode_goes_on_across_a_resume_but_only_whole_ones_are_reported(listening, port, learned):
    first = listening(2)
    training = in_thread(first.train)
    caller = Caller(port)
    for observation in (10, 11, 12):
        caller.step(observation, 100)
    training.result(60)
    first.close()
    with ray_rl.Trainer({"run_dir": first.run_dir, "train_batch_size": 4}, resume=True) as resumed:
        training = in_thread(resumed.train)
        caller.step(13, 100)
        caller.step(14, 100, terminated=True)
        Caller(port).play(3)
        assert episodes_of(training) == (1, 3)
    assert [step[0] for step in learned()] == [0, 1, 2, 10, 11, 13]


def test_a_refused_request_changes_nothing_and_the_run_goes_on(listening, port):
    training = in_thread(listening(2, {"max_episodes": 1}).train)
    caller = Caller(port)
    state = caller.step(0)["state"]
    own = FIRST | {"state": state}
    refused = [
        send(port, b"{"),
        send(port, own | {"reward": math.inf}),
        send(port, own | {"mask": [0, 0, 0]}),
        send(port, own, JSON | {"Host": "site.example"}),
        send(port, own, path="/"),
        send(port, method="OPTIONS"),
        send(port, own | {"state": state + "0"}),
        send(port, None, JSON | {"Content-Length": str(10**12)}),
        send(port, iter([b" " * 70_000])),  # in chunks, with no length
        send(port, own, {"Content-Type": "text/plain"}),
        send(port, FIRST | {"episode": "one too many"}),
    ]
    assert [status for status, _ in refused] == [400, 400, 400, 403, 404, 405, 409, 413, 413, 415, 429]
    assert all(answer["error"] for _, answer in refused)
    caller.step(1, 1)
    caller.step(2, 1, terminated=True)
    assert episodes_of(training) == (1, 2)


def test_a_time_limit_is_bootstrapped_from_the_actions_that_the_last_request_allows(listening, port, fragments):
    run = listening(algorithm="DQN", rollout_fragment_length=1, min_sample_timesteps_per_iteration=1)
    training = in_thread(run.train)
    caller = Caller(port)
    caller.step(0, mask=[1, 0, 0])
    caller.step(1, mask=[0, 1, 0], truncated=True)
    training.result(60)
    assert fragments[0].successors["inputs"]["obs"]["action_mask"].tolist() == [[False, True, False]]


def test_a_run_whose_callers_are_all_refused_says_why(listening, port, caplog, monkeypatch):
    monkeypatch.setattr(envs, "_FIRST_NOTICE_S", 0.1)
    run = listening(1)
    send(port, FIRST | {"observation": [0, 0]})
    training = in_thread(run.train)
    eventually(lambda: "The last request was refused: observation should have the shape [1]" in caplog.text)
    Caller(port).play(1)
    training.result(60)


def test_connections_that_are_left_open_make_way_for_those_in_use(listening, port, monkeypatch):
    monkeypatch.setattr(listener, "_SPARE_CONNECTIONS", 0)
    listening(external_env={"max_episodes": 1})  # and so two connections
    with ExitStack() as ending:
        busy, idle, new = (ending.enter_context(closing(HTTPConnection("127.0.0.1", port, 20))) for _ in range(3))
        for connection in (busy, idle, busy, new, busy):
            connection.request("GET", "/act")
            assert json.load(connection.getresponse())["max_episodes"] == 1
        assert idle.sock.recv(1) == b""


def test_a_request_that_the_run_does_not_take_in_time_is_withdrawn(listening, port, monkeypatch):
    run = listening(2)
    with monkeypatch.context() as patch:
        patch.setattr(server, "WAIT_S", 0.2)
        status, answer = send(port, FIRST | {"observation": [99]})
    assert (status, "Send the request again" in answer["error"]) == (503, True)
    assert send(port, method="GET")[1]["action_space"] == {"type": "Discrete", "n": 3, "start": 0}
    training = in_thread(run.train)
    Caller(port).play(2)
    assert episodes_of(training) == (1, 2)


def test_a_caller_that_asks_before_it_sends_is_told_to_go_on(listening, port):
    listening()
    with socket.create_connection(("127.0.0.1", port), timeout=20) as connection:
        connection.sendall(f"{HEAD}Content-Length: 9\r\nExpect: 100-continue\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 100")


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        ("no header\r\n\r\n", b"400"),
        ("Transfer-Encoding: chunked\r\n\r\nzz\r\n", b"400"),
        ("Content-Length: 9\r\n\r\n{", b"408"),
    ],
)
def test_broken_http_is_refused_without_a_traceback(listening, port, caplog, monkeypatch, rest, status):
    listening()
    monkeypatch.setattr(protocol, "BODY_WAIT_S", 0.2)
    with socket.create_connection(("127.0.0.1", port), timeout=20) as connection:
        connection.sendall(f"{HEAD}{rest}".encode())
        assert connection.recv(100).split()[1] == status
    assert send(port, method="GET")[0] == 200
    assert "Traceback" not in caplog.text


def test_a_waiting_caller_is_told_that_the_run_has_ended_and_the_port_is_freed(listening, port):
    run = listening()
    training = in_thread(run.train)
    Caller(port).play(8)
    training.result(60)
    with socket.create_connection(("127.0.0.1", port), timeout=20) as connection:
        body = json.dumps(FIRST)
        connection.sendall(f"{HEAD}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        send(port, method="GET")  # by whose answer the server has read the other
        run.close()
        assert connection.recv(100).startswith(b"HTTP/1.1 410")
    listening()


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "IMPALA"])
def test_a_run_with_no_caller_says_where_it_waits_and_stops_on_time(listening, port, caplog, monkeypatch, algorithm):
    monkeypatch.setattr(envs, "_FIRST_NOTICE_S", 0.1)
    monkeypatch.setattr(envs, "_PATIENCE_S", 0.3)
    run = listening(algorithm=algorithm, stop={"time_total_s": 0.2}, sample_timeout_s=0.1)
    result = run.fit()
    assert (result["done"], result["num_env_steps_sampled_lifetime"]) == (True, 0)
    assert f"Waiting for a simulator to call POST http://127.0.0.1:{port}/act" in caplog.text
    assert (run.run_dir / "checkpoints" / "latest").exists()


def test_an_episode_outlives_an_interrupted_iteration(listening, port, monkeypatch):
    monkeypatch.setattr(envs, "_PATIENCE_S", 0.0)
    run = listening(4, stop={"time_total_s": 1})
    caller = Caller(port)
    first = in_thread(caller.step, 10)
    assert run.train()["done"]
    first.result(60)
    training = in_thread(run.train)
    caller.step(11, 100)
    caller.step(12, 100, terminated=True)
    Caller(port).play(3)
    assert episodes_of(training) == (1, 3)


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "PPO", "model": {"use_lstm": True, "max_seq_len": 4}},
        {"algorithm": "PPO", "curiosity": True},
        {"algorithm": "APPO", "rollout_fragment_length": 12},
        {"algorithm": "PQN"},
        {"algorithm": "DQN", **REPLAY},
        {"algorithm": "R2D2", "model": {"max_seq_len": 2}, **REPLAY},
        {"algorithm": "SAC", **REPLAY},
        {"algorithm": "APEX_DQN", **REPLAY},
        pytest.param({"algorithm": "PPO", "framework": "tf"}, marks=pytest.mark.slow),
        pytest.param({"algorithm": "PPO", "local_mode": False, "num_learners": 1}, marks=pytest.mark.slow),
    ],
    ids=lambda settings: "-".join(map(str, [settings["algorithm"], *list(settings)[1:2]])),
)
def test_many_episodes_are_open_at_once_and_their_masks_hold(listening, port, settings):
    run = listening(24, **settings | {"min_sample_timesteps_per_iteration": 48})
    answers = []

    def play_to_the_end(name):
        with suppress(OSError):
            while True:
                answers.extend(Caller(port, name).play(4, mask=[1, 0, 1]))

    callers = [in_thread(play_to_the_end, name) for name in "abcdef"]
    result = run.train()
    run.close()
    for caller in callers:
        caller.result(60)
    assert {answer["action"] for answer in answers} == {0, 2}
    assert all(answer["logp"] <= 0 for answer in answers)
    assert result["env_runners"]["episode_return_mean"] == 4
    assert result["learners"][DEFAULT_POLICY]["num_optimizer_steps_lifetime"] > 0


@pytest.mark.parametrize("has_env", [False, True])
def test_the_best_checkpoint_is_confirmed_only_if_there_is_an_env_to_play(listening, port, monkeypatch, has_env):
    monkeypatch.setattr(judge, "_STEPS_SHARE", 500)  # so that a run this short may play
    monkeypatch.setattr(judge, "_LEAST_S", 10_000)
    local = {"evaluation_config": {"env": "CartPole-v1"}} if has_env else {}
    run = listening(8, **CARTPOLE, **local, stop={"training_iteration": 1}, confirm_best=True)
    training = in_thread(run.fit, verbose=False)
    state = None
    for step in range(9):
        request = {"episode": "e", "observation": [0] * 4, "reward": 1, "truncated": step == 8, "state": state}
        state = send(port, request)[1]["state"]
    training.result(60)
    if not has_env:
        with pytest.raises(ConfigError, match=r"as in evaluation_config\.env="):
            run.evaluate()
    run.close()
    assert is_confirmed(checkpoint.read(run.run_dir / "checkpoints" / "best")) == has_env


def test_callbacks_see_the_simulators_episodes(listening, port):
    returns = []
    callbacks = {"on_episode_end": lambda episode, **_: returns.append(episode.get_return())}
    training = in_thread(listening(3, callbacks=callbacks).train)
    Caller(port).play(3)
    training.result(60)
    assert returns == [3]


def trained_with(run, port, **fields):
    training = in_thread(run.train)
    Caller(port).play(4, **fields)
    training.result(60)
    return run


def test_a_policy_whose_callers_sent_masks_needs_them_also_after_a_resume(listening, port):
    run = trained_with(listening(4), port, mask=[1, 0, 1])
    saved = run.save("saved")
    run.close()
    resumed = trained_with(ray_rl.Trainer.restore(saved), port)
    resumed.close()
    for policy in (run.policy(), ray_rl.load_policy(saved), resumed.policy(), ray_rl.load_policy(resumed.run_dir)):
        assert policy.act([0], mask=[0, 0, 1]) == 2
        with pytest.raises(SpecError, match="learned with action masks"):
            policy.act([0])


def test_a_policy_whose_callers_sent_no_masks_needs_none_and_obeys_one(listening, port):
    run = trained_with(listening(4), port)
    for policy in (run.policy(), ray_rl.load_policy(run.save("saved"))):
        assert policy.act([0]) in (0, 1, 2)
        assert policy.act([0], mask=[0, 0, 1]) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("mask", "inputs"), [(None, {"obs"}), ([1, 0, 1], {"obs", "action_mask"})])
def test_an_exported_policy_takes_a_mask_only_if_its_callers_sent_any(listening, port, mask, inputs):
    import onnxruntime

    saved = trained_with(listening(4), port, mask=mask).save("saved")
    assert CliRunner().invoke(app, ["export", str(saved), "policy.onnx"]).exit_code == 0
    session = onnxruntime.InferenceSession("policy.onnx")
    assert {each.name for each in session.get_inputs()} == inputs
    if mask:
        given = {"obs": np.zeros((1, 1), np.float32), "action_mask": np.array([[False, True, False]])}
        assert session.run(["action"], given)[0].tolist() == [1]


def test_each_episode_has_a_memory_of_its_own_and_logp_is_the_policys(listening, port):
    run = listening(12, model={"use_lstm": True, "max_seq_len": 4}, observation_filter="NoFilter")
    weights = run.get_weights()[DEFAULT_POLICY]
    rng = np.random.default_rng(0)
    run.set_weights({DEFAULT_POLICY: {name: rng.normal(0, 0.3, array.shape) for name, array in weights.items()}})
    policies = [run.policy(), run.policy()]
    training = in_thread(run.train)
    callers = [Caller(port, "a"), Caller(port, "b")]
    for step in range(6):
        for sign, caller, policy in zip((1, -1), callers, policies, strict=True):
            answer = caller.step(sign * step)
            chances = policy.inspect(np.float32([sign * step]))["probabilities"]
            policy.act(np.float32([sign * step]))
            assert math.exp(answer["logp"]) == pytest.approx(chances[answer["action"]], abs=1e-4)
    for caller in callers:
        caller.step(0, terminated=True)
    training.result(60)


@pytest.mark.parametrize("algorithm", ["PPO", "TD3", "SAC"])
def test_box_actions_are_in_the_envs_units(listening, port, algorithm):
    space = {"type": "Box", "low": 10, "high": 30, "shape": [2]}
    training = in_thread(
        listening(24, algorithm=algorithm, action_space=space, **REPLAY if algorithm != "PPO" else {}).train
    )
    answers = Caller(port).play(24)
    actions = np.array([answer["action"] for answer in answers])
    assert actions.shape == (24, 2)
    assert 10 <= actions.min() < 20 < actions.max() <= 30
    assert np.isfinite([answer["logp"] for answer in answers]).all()
    training.result(60)


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_the_largest_numbers_that_are_accepted_do_not_end_the_run(listening, port, algorithm):
    run = listening(24, algorithm=algorithm, **REPLAY if algorithm != "PPO" else {})
    training = in_thread(run.fit, steps=48, verbose=False)
    caller = Caller(port)
    for step in range(49):
        size = 1e37 if step in (5, 6, 30) else 1
        assert math.isfinite(caller.step(size, min(size, 1e15), truncated=step == 48)["logp"] or 0)
    assert training.result(60)["num_env_steps_sampled_lifetime"] == 48


def test_a_token_is_asked_for_and_stored_nowhere(listening, port, monkeypatch):
    monkeypatch.setenv("RAY_RL_TOKEN", "open-sesame")
    run = listening(1)
    training = in_thread(run.train)
    assert [send(port, FIRST)[0], send(port, method="GET")[0]] == [401, 401]
    headers = JSON | {"Authorization": "Bearer open-sesame"}
    state = send(port, FIRST, headers)[1]["state"]
    send(port, FIRST | {"state": state, "terminated": True}, headers)
    training.result(60)
    run.close()
    files = [path for path in run.run_dir.rglob("*") if path.is_file()]
    assert files
    assert not any(b"open-sesame" in path.read_bytes() for path in files)


def test_a_stored_run_opens_no_port_to_the_network_unless_it_is_trusted(listening, monkeypatch):
    saved = Path(listening().save("saved"))
    [document] = [path for path in saved.glob("*.json") if "127.0.0.1" in path.read_text()]
    document.write_text(document.read_text().replace("127.0.0.1", "0.0.0.0"))
    with pytest.raises(ConfigError, match=r"external_env.host \(0.0.0.0\).*trust_code"):
        ray_rl.Trainer.restore(saved)
    with pytest.raises(ConfigError, match="callers need a token"):
        ray_rl.Trainer.restore(saved, trust_code=True)


def test_a_port_that_is_taken_is_named(listening, port):
    listening()
    with pytest.raises(ConfigError, match=f"cannot listen on 127.0.0.1, port {port}: Address already in use"):
        listening()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"env": "CartPole-v1"}, "give evaluation_config.env"),
        ({"observation_space": None, "action_space": None}, "needs observation_space"),
        ({"num_env_runners": 2}, "the driver answers every request"),
        ({"self_play": True}, "one agent's"),
        ({"constraints": {"cost": 1}}, "no info"),
        ({"info_metrics": {"cost": "sum"}}, "no info"),
        ({"algorithm": "DQN", "hindsight": True}, "compute_reward"),
        ({"record_env": True}, "no picture"),
        ({"horizon": 10}, "send truncated"),
        ({"evaluation_interval": 1}, "needs an env to play"),
        ({"external_env": {"prot": 1}}, "Did you mean 'port'"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(listening, settings, reason):
    with pytest.raises(ConfigError, match=reason):
        listening(**settings)


def test_trials_are_refused_and_the_simulators_cannot_be_called(listening):
    from ray_rl.tune import run_trials

    with pytest.raises(ConfigError, match="share one port"):
        run_trials({"a": SPACES | {"external_env": {}}}, "trials")
    with pytest.raises(EnvError, match="cannot call them"):
        listening().call_envs("set_level", 1)


@pytest.mark.parametrize(
    "command",
    [[sys.executable, EXAMPLES / "client.py"], ["node", EXAMPLES / "client.mjs"]],
    ids=["Python", "JavaScript"],
)
@pytest.mark.slow
def test_an_example_client_trains_a_policy_that_a_local_env_evaluates(listening, port, monkeypatch, command):
    if not which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    monkeypatch.setenv("RAY_RL_TOKEN", "open-sesame")
    monkeypatch.setattr(server, "_LINGER_S", 3)
    evaluation = {"evaluation_interval": 1, "evaluation_duration": 2, "evaluation_config": {"env": "CartPole-v1"}}
    run = listening(256, **CARTPOLE, **evaluation)
    with subprocess.Popen([*command, f"127.0.0.1:{port}"]) as client:
        try:
            result = run.train()
            run.close()
            assert client.wait(60) == 0
        finally:
            client.kill()
    assert 10 < result["env_runners"]["episode_return_mean"] < 50  # that of random actions
    assert result["evaluation"]["env_runners"]["num_episodes"] == 2
    assert len(ray_rl.compare({"run": run.run_dir}, episodes=2).episodes) == 2


@pytest.mark.slow
def test_cartpole_is_learned_from_several_clients_of_which_one_is_killed_and_restarted(port):
    stop = {"env_runners/episode_return_mean": 80, "num_env_steps_sampled_lifetime": 30_000, "time_total_s": 280}
    settings = {"external_env": {"port": port, "episode_timeout_s": 2}, "stop": stop, "seed": 0, "local_mode": True}
    with ExitStack() as ending:

        def start():
            client = ending.enter_context(
                subprocess.Popen([sys.executable, EXAMPLES / "client.py", f"127.0.0.1:{port}"])
            )
            ending.callback(client.kill)
            return client

        run = ending.enter_context(ray_rl.Trainer(CARTPOLE | settings))
        clients = [start() for _ in range(3)]
        run.train()
        clients[0].kill()
        start()
        result = run.fit(verbose=False)
    assert result["env_runners"]["episode_return_mean"] >= 80
    assert ray_rl.load_policy(run.run_dir).act(np.zeros(4, np.float32)) in (0, 1)


@pytest.mark.slow
def test_ctrl_c_saves_and_ends_a_run_that_is_waiting(port):
    brief = [f"external_env.port={port}", "train_batch_size=8", "run_dir=run", "--local"]
    command = [
        sys.executable,
        "-m",
        "ray_rl",
        "train",
        EXAMPLES / "cartpole.yaml",
        "observation_space.shape=[1]",
        *brief,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("Waiting for a simulator" in line for line in process.stderr)
            Caller(port).play(8)
            assert any("Waiting for a simulator" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=60)
        finally:
            process.kill()
    assert len(metrics_of(Path("run"))) == 1
    assert Path("run/checkpoints/latest").exists()
