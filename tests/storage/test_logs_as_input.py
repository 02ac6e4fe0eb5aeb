"""Reading a served policy's log, whichever replicas wrote it, and while they still do."""

import time
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from ray_rl import ConfigError
from ray_rl.config.inputs import InputColumns
from ray_rl.config.spaces import Words
from ray_rl.storage.datasets import open_dataset
from ray_rl.storage.decision_log import Decision, Header, Stretch, to_parquet
from tests.storage.test_tables import contents

SPACES = spaces.Box(0, 1000, (1,)), spaces.Discrete(3)
IDS = count(1)


def request(name, at, before=None, *, end=None, **changes):
    """Its time is also its observation and its reward. `before` is the answer whose state it has."""
    decision = Decision(
        episode=name,
        episode_id=before.episode_id if before else next(IDS) * 0x9E3779B97F4A7C15 % 2**63,
        step=before.step + 1 if before else 0,
        answer_id=2**62 + next(IDS),
        previous_id=before and before.answer_id,
        time=at,
        observation=np.float32([at]),
        mask=None,
        previous_reward=at,
        terminated=end == "terminated",
        truncated=end == "truncated",
        action=None if end else int(at) % 3,
        logp=None if end else -at,
        explored=True,
        checkpoint="a",
    )
    return decision._replace(**changes)


def episode(name, times, end=None, *, state=True):
    decisions = []
    for at in times:
        before = decisions[-1] if state and decisions else None
        decisions.append(request(name, at, before, end=end if at == times[-1] else None))
    return decisions


def write(writer, decisions, began=0, ended=500, *, last=True, given=SPACES):
    Path("log").mkdir(exist_ok=True)
    header = Header(*given, Stretch(writer, began, ended, last))
    Path(f"log/{began}-{writer}.parquet").write_bytes(to_parquet(decisions, header))


def expected(times, end="truncated"):
    return [[at] for at in times], [int(at) % 3 for at in times[:-1]], times[1:], end


@pytest.mark.parametrize("state", [True, False])
def test_episodes_are_joined_across_replicas(state):
    decisions = episode("a", [1, 3, 5, 7], "terminated", state=state) + episode(
        "b", [2, 4, 6], "truncated", state=state
    )
    decisions += episode("a", [8, 9], state=state) + episode("c", [10], state=state)
    write("one", decisions[::2])
    write("two", decisions[1::2])
    write("idle", [])
    Path("log/.next.parquet.part").write_text("half")
    dataset = open_dataset("log")
    assert contents(dataset) == [expected([1, 3, 5, 7], "terminated"), expected([2, 4, 6]), expected([8, 9])]
    assert (dataset.spaces, dataset.notes) == (SPACES, [])
    for each in map(dataset.episode, range(3)):
        assert (each.masks, each.from_start) == (None, True)


@pytest.mark.parametrize("taken", [0, 1])
def test_of_a_request_that_was_sent_twice_the_answer_that_the_client_took_counts(taken):
    lost_start, start = request("a", 1), request("a", 2)
    answers = request("a", 3, start), request("a", 4, start)
    ends = [request("a", at, answers[taken], end="terminated") for at in (5, 6)]
    write("one", [lost_start, start, *answers, *ends])
    assert contents(open_dataset("log")) == [expected([2, 3 + taken, 6], "terminated")]


def test_an_episode_is_cut_where_a_replica_has_yet_to_write_and_keeps_its_side_once_it_has():
    episodes = [episode(f"{number}", [1, 2, 3, 4, 5]) for number in range(50)]
    write("one", [decision for each in episodes for decision in each if decision.step != 2], last=False)
    early = open_dataset("log")
    write("two", [each[2] for each in episodes])
    assert contents(early) == [expected([1, 2])] * 50 + [expected([4, 5])] * 50
    assert sum(early.episode(index).from_start for index in range(100)) == 50
    whole = open_dataset("log")
    assert contents(whole) == [expected([1, 2, 3, 4, 5])] * 50
    assert len(early.split(0.2).held_out) == 2 * len(whole.split(0.2).held_out) > 0


def test_without_state_no_step_crosses_a_time_at_which_a_replica_may_have_lost_requests():
    write("one", episode("a", [1, 2, 101, 150, 151, 305, 400, 401], state=False))
    write("dropping", [], 0, 100, last=False)
    write("dropping", [], 102, 300, last=False)  # and then it was killed
    dataset = open_dataset("log")
    assert contents(dataset) == [expected([1, 2]), expected([150, 151]), expected([400, 401])]
    assert "The episodes are cut there" in dataset.notes[0]


def test_without_state_the_last_seconds_of_a_running_server_are_left_for_later():
    now = time.time()
    ages = {1: 100, 2: 99, 3: 3, 4: 2}
    write("busy", [request("a", at, time=now - age) for at, age in ages.items()], ended=now - 1, last=False)
    write("quiet", [], ended=now - 200, last=False)
    assert contents(open_dataset("log")) == [expected([1, 2])]


def test_a_log_of_many_small_files_is_read_whole_and_a_step_is_traced_to_its_file():
    times = list(range(1, 301))
    for decision in episode("a", times, "terminated"):
        write("one", [decision], decision.time, decision.time + 1)
    dataset = open_dataset("log")
    assert contents(dataset) == [expected(times, "terminated")]
    assert dataset.place(0, 280) == "log/281-one.parquet, row 1"


def test_nested_spaces_and_masks_are_read_back():
    given = (
        spaces.Dict(grid=spaces.Box(0, 9, (2, 2), np.uint8), gear=spaces.Discrete(3, start=1)),
        spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))]),
    )
    observation = {"grid": np.uint8([[1, 2], [3, 4]]), "gear": 3}
    first = request("a", 1, observation=observation, action=(1, np.float32([0.5])), mask=np.array([False, True]))
    write("one", [first], given=given)
    write("two", [request("a", 2, first, end="truncated", observation=observation)], given=given)
    found = open_dataset("log").episode(0)
    assert (found.observations[1]["grid"].tolist(), found.observations[1]["gear"]) == ([[1, 2], [3, 4]], 3)
    assert (found.actions[0][0], found.actions[0][1].tolist()) == (1, [0.5])
    assert np.array(found.masks).tolist() == [[False, True], [True, True]]


def test_what_cannot_be_read_as_one_log_is_refused():
    write("one", episode("a", [1]))
    with pytest.raises(ConfigError, match="has 1 requests, but no step yet"):
        open_dataset("log")
    with pytest.raises(ConfigError, match="input_columns would have no effect"):
        open_dataset("log", InputColumns(reward="gain"))
    write("two", [], given=(SPACES[0], spaces.Discrete(4)))
    with pytest.raises(ConfigError, match=r"0-two\.parquet is not from a log with the same spaces"):
        open_dataset("log")


def test_a_last_request_without_its_state_still_ends_its_episode_and_gives_its_reward():
    decisions = [*episode("a", [1, 2, 3]), request("a", 4, end="terminated"), request("a", 5, end="terminated")]
    write("one", [*decisions, *episode("a", [6, 7], "truncated"), request("b", 8, end="terminated")])
    dataset = open_dataset("log")
    assert contents(dataset) == [expected([1, 2, 3, 4], "terminated"), expected([6, 7])]
    assert not dataset.notes


def test_a_log_whose_callers_sent_no_reward_can_only_be_cloned():
    first = request("a", 1)  # a reward here is for no action
    write("one", [first, request("a", 2, first, previous_reward=0.0)])
    with pytest.raises(ConfigError, match="every reward in the log is 0"):
        open_dataset("log")
    assert open_dataset("log", needs_outcomes=False).steps == 1


def test_files_with_words_are_not_read_together_with_files_that_have_their_numbers():
    write("one", episode("a", [1, 2]))
    write("two", episode("b", [1, 2]), given=(SPACES[0], Words(["x", "y", "z"])))
    with pytest.raises(ConfigError, match="not from a log with the same spaces"):
        open_dataset("log")
