"""Keys and passwords reach the env, and nothing that is stored or shown."""

import json
import shutil
import time
from pathlib import Path

import gymnasium as gym
import pytest
from pydantic import SecretStr

import ray_rl
from ray_rl.config import secrets, stored
from ray_rl.report.page import report
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.cli.test_commands import invoke
from tests.helpers import python
from tests.scripted import Counter
from tests.test_released import RELEASED

SECRET = "Zq9hunter2Zq9"
LONG = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7"
CONFIG = {"api_key": SECRET, "db": f"postgres://me:{SECRET}@db/x", "lengths": [3]}


def files_with_the_secret(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "options",
    [
        *({name: SECRET} for name in ("api_key", "apiKey", "API-KEY", "OPENAI_API_KEY", "aws_secret_access_key")),
        *({name: SECRET} for name in ("password", "db_pass", "dbpassword", "pwd", "token", "hf_token", "api_key_2")),
        *({name: SECRET} for name in ("client_secret", "secret_key", "license_key", "X-Auth-Token", "cookie")),
        {"password": 123456},
        {"broker": {"login": {"user": "me", "password": SECRET}}},
        {"credentials": {"user": "me", "word": SECRET}},
        {"auth": ("me", SECRET)},
        {"headers": {"Authorization": f"Basic {SECRET}"}},
        {"headers": [("X-Api-Key", SECRET)]},
        {"header": f"Bearer {SECRET}"},
        {1: {"token": SECRET}, 2: f"redis://:{SECRET}@cache:6379/0"},
        {"db": f"postgresql+psycopg://me@corp.com:p@/{SECRET}@db:5432/x"},
        {"db": f"host=db user=me password={SECRET}"},
        {"db": f"Server=db;Uid=me;Pwd={SECRET};"},
        {"feeds": [f"https://example.com/v1?symbol=X&apikey={SECRET}"]},
        {"blob": f"https://example.com/x?sv=1&sig={SECRET}"},
        {"repo": f"https://{SECRET}{SECRET}@example.com/x.git"},
        {"command": f"sim --port 1 --db-password {SECRET}"},
        {"command": ["sim", "--password", SECRET]},
        {"body": json.dumps({"access_token": SECRET})},
        {"pem": f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n-----END RSA PRIVATE KEY-----"},
        {"openai": f"sk-proj-{SECRET}{SECRET}"},
        {"alpaca_key": LONG},
        {"base_token": LONG},
        *({name: "Zqhunter"} for name in ("api_key_prod", "password_prod", "OPENAI_KEY", "github_token", "db_pass")),
        {"token": "Zqhunter2"},
        {"dsn": "me:Zqhunter@tcp(db:3306)/x"},
        {"jdbc": "jdbc:oracle:thin:me/Zqhunter@db"},
        {"header": "X-Api-Key: Zqhunter"},
        {"api_key": "Zqhunter", "url": "https://x/v2/Zqhunter", "file": Path("/keys/Zqhunter")},
        {"db": f"postgres://me:{SECRET}@db/x", "notes": [("me", f"use{SECRET}")], "by_key": {SECRET: 1}},
        {"word": SecretStr(SECRET), "feed": f"postgres://me:other@db/{SECRET}"},
    ],
    ids=str,
)
def test_a_secret_is_not_stored(options):
    as_stored = stored.to_json({"env_config": options})
    text = json.dumps(as_stored)
    assert "$secret" in text
    assert not any(secret in text for secret in (SECRET, LONG, "123456", "Zqhunter"))
    assert stored.without_secrets(as_stored) == as_stored


@pytest.mark.parametrize(
    "options",
    [
        {"max_tokens": 100, "num_tokens": 5, "tokens": ["x", "o"], "token": 3, "pad_token": "<pad>"},
        {"tokenizer": "gpt2", "token_file": "/run/token", "api_key_env": "MY_KEY", "api_key": None, "password": ""},
        {"key": "red", "keys": ["red", "blue"], "obs_key": "agent_0/observation_12", "monkey": "curious"},
        {"secret": 7, "secret_number": 42, "secret_word": "apple", "has_secret": True, "secrets": [1, 2]},
        {"passengers": "many", "compass": "north", "bypass": "yes", "pass": True, "author": "me", "use_auth": False},
        {
            "url": "https://example.com:8080/a@b?seed=1&key=red",
            "db": "postgres://me@db/x",
            "map": "task-0123456789abcdef",
        },
        {"command": ["sim", "--port", "1"], "pair": ["left-arm", "right-arm"], "commit": "a1b2c3d4" * 5},
        {"base_token": "ETH", "goal_token": "G", "token": "X", "robot_token": "R", "end_token": "<|endoftext|>"},
        {"first_pass": "greedy", "render_pass": "depth_only", "auth": "none", "secret": "crane", "master_key": "gold"},
        {"obs_key": "observation1image", "sort_key": "Close2020adjusted", "password_file": "/run/pw"},
        {"data": "data/sk-hynix_daily_2010_2020.csv", "from": "runs/1_base_token=ETH/checkpoints", "rule": "token=1"},
    ],
    ids=str,
)
def test_ordinary_settings_stay(options):
    assert stored.to_json({"env_config": options}) == {"env_config": options}


def test_a_known_secret_leaves_the_words_that_only_resemble_it():
    secret = {"password": "test", "api_key": "first", "credentials": {"region": "auto"}}
    others = {"split": "latest", "test": 1, "size": "auto"}
    as_stored = stored.to_json({"env_config": secret | others, "record_select": ["first"]})
    assert as_stored["env_config"] == {name: {"$secret": "***"} for name in secret} | others
    assert as_stored["record_select"] == ["first"]


def test_a_policy_or_an_agent_may_have_any_name():
    multiagent = {"policies": {"auth": {"checkpoint": "runs/a"}}, "policy_mapping_fn": {"token": "auth"}}
    assert stored.to_json({"multiagent": multiagent}) == {"multiagent": multiagent}


@pytest.mark.parametrize("piece", ["a", "://a:", "--", "token", "eyJ", "http://", "sk-", "a:", "a-key ", "key="])
def test_long_text_is_searched_quickly(piece):
    began = time.process_time()
    secrets.is_secret("key", piece * (200_000 // len(piece)))
    assert time.process_time() - began < 2


def test_a_run_stores_no_secret_and_a_resume_asks_for_each(trainer):
    seen = []

    def make(config):
        seen.append(dict(config))
        return Counter(config)

    with trainer(make, env_config=CONFIG, run_dir="run", evaluation_interval=1, evaluation_duration=1) as run:
        run.train()
        run.save()
    report(["run"])
    assert files_with_the_secret("run") == []
    assert "postgres://me:***@db/x" in Path("run/run.json").read_text()
    ray_rl.load_policy("run").act([0.0])
    with pytest.raises(ray_rl.ConfigError, match=r"env_config.api_key \(a secret\), env_config.db \(a secret\)"):
        ray_rl.Trainer({"run_dir": "run", "env": make}, resume=True, trust_code=True)

    seen.clear()
    again = {"env": make, "env_config": {"api_key": SECRET, "db": CONFIG["db"]}}
    ray_rl.Trainer(again | {"run_dir": "run"}, resume=True).close()
    assert evaluate_checkpoint("run", again)["episode_len_mean"] == 3
    assert seen and all(config == CONFIG for config in seen)


@pytest.mark.parametrize("config", [CONFIG, {"word": SecretStr(SECRET)}], ids=["named", "SecretStr"])
def test_an_error_that_quotes_a_secret_is_stored_without_it(trainer, config):
    class Refused(Counter):
        def step(self, action):
            raise PermissionError(f"{SECRET} was not accepted")

    with pytest.raises(Exception, match="not accepted"), trainer(Refused, env_config=config, run_dir="run") as run:
        run.train()
    assert "*** was not accepted" in Path("run/status.json").read_text()
    assert files_with_the_secret("run") == []


def test_a_known_secret_is_not_stored_with_a_call_a_callback_or_a_wrapper(trainer, caplog):
    class Account(Counter):
        def login(self, user, word):
            self.word = word

    class Notes(ray_rl.Callbacks):
        iterations = 0

        def on_train_result(self, result):
            self.url = f"https://example.com/{SECRET}"
            self.by_user = {SECRET: 1}
            self.iterations += 1
            result["iterations"] = self.iterations

    def feed(env, url):
        return env

    settings = {"env_config": {"password": SECRET}, "callbacks": Notes}
    settings["env_wrappers"] = [{feed: {"url": f"https://example.com/{SECRET}"}}]
    with trainer(Account, run_dir="run", **settings) as run:
        run.call_envs("login", "me", SECRET)
        run.train()
    assert files_with_the_secret("run") == []
    with ray_rl.Trainer(settings | {"env": Account, "run_dir": "run"}, resume=True) as resumed:
        assert resumed.train()["iterations"] == 2
    assert "The envs lack an earlier change to login" in caplog.text


def test_a_wrappers_secret_is_not_stored(trainer):
    def feed(env, token):
        return env

    trainer(Counter, env_wrappers=[{feed: {"token": SECRET}}], run_dir="run").save()
    assert files_with_the_secret("run") == []


def test_a_dataset_has_no_secret_of_its_env(trainer, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Guarded-v0", "tests.config.test_secrets:guarded")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    path = trainer(spec.id, env_config=CONFIG).save()
    evaluate_checkpoint(path, {"env_config": CONFIG}, episodes=1, dataset="kept-v0")
    assert list(Path("kept-v0").rglob("*.json"))
    assert files_with_the_secret("kept-v0") == []


def guarded(**config):
    return Counter(config)


def test_a_released_run_with_a_secret_resumes_but_its_page_hides_it():
    shutil.copytree(RELEASED / "format3_dqn", "run")
    file = Path("run/run.json")
    document = json.loads(file.read_text())
    document["settings"] |= {"env": "tests.scripted:Counter", "env_config": CONFIG}
    file.write_text(json.dumps(document))
    shutil.rmtree("run/checkpoints")
    assert SECRET not in report(["run"]).read_text()
    with ray_rl.Trainer({"run_dir": "run"}, resume=True, trust_code=True) as resumed:
        assert resumed.train()["episode_len_mean"] == 3
    assert files_with_the_secret("run") == []


def sweep(grid, *more):
    settings = ["env=tests.scripted:Counter", "train_batch_size=32", "num_epochs=1", "stop.training_iteration=1"]
    return invoke("train", *settings, "model.fcnet_hiddens=[4]", "run_dir=sweep", "--local", grid, *more)


def test_a_grid_over_tokens_that_are_no_secrets_finds_its_folders_again():
    assert sweep("env_config.base_token={grid_search: [ETH, BTC]}").exit_code == 0
    assert sweep("env_config.base_token={grid_search: [SOL, ETH, BTC]}", "--resume").exit_code == 0
    tokens = {}
    for file in Path("sweep").glob("*/run.json"):
        tokens[file.parent.name] = json.loads(file.read_text())["settings"]["env_config"]["base_token"]
    assert tokens == {"1_base_token=ETH": "ETH", "2_base_token=BTC": "BTC", "3_base_token=SOL": "SOL"}


def test_a_grid_over_secrets_is_not_resumed_by_guessing():
    assert sweep("env_config.api_key={grid_search: [first, second]}").exit_code == 0
    for choices in ("[second, first]", "[second, second]"):
        refused = sweep(f"env_config.api_key={{grid_search: {choices}}}", "--resume")
        assert refused.exit_code == 2
        assert "cannot be told apart" in refused.stderr


@pytest.mark.slow
def test_a_sweep_stores_no_secret():
    settings = {"env": "tests.scripted:Counter", "env_config": CONFIG, "lr": {"grid_search": [0.1, 0.2]}}
    settings |= {"num_env_runners": 0, "train_batch_size": 32, "stop": {"training_iteration": 1}, "run_dir": "sweep"}
    Path("sweep.json").write_text(json.dumps(settings))
    python("from ray_rl.cli import main; main()", "train", "sweep.json")
    assert len(list(Path("sweep").glob("*/checkpoints/latest"))) == 2
    assert files_with_the_secret("sweep") == []
