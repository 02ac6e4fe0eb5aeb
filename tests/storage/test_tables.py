"""CSV and Parquet tables as datasets: what is read from them, however they were saved, and what is refused."""

import gzip
import io
import random
import re
from pathlib import Path

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces
from pyarrow import csv

from ray_rl import ConfigError
from ray_rl.config.inputs import InputColumns
from ray_rl.config.spaces import Words
from ray_rl.storage.datasets import open_dataset
from ray_rl.storage.datasets.tables import grouping

# Episode 0 terminates, 1 is truncated and has its final observation, and 2 is unfinished.
CLEAN = """episode,step,obs_0,obs_1,action,reward,terminated,truncated
0,0,0.5,1200,0,1.5,0,0
0,1,0.25,1300,1,-2,1,0
1,0,0.75,1400,2,0,0,0
1,1,1.125,1500,0,1250.5,0,1
1,2,2.5,1600,,,0,0
2,0,3.5,1700,1,4,0,0
2,1,4.5,1800,2,5,0,0
"""
EPISODES = [
    ([[0.5, 1200], [0.25, 1300], [0.25, 1300]], [0, 1], [1.5, -2], "terminated"),
    ([[0.75, 1400], [1.125, 1500], [2.5, 1600]], [2, 0], [0, 1250.5], "truncated"),
    ([[3.5, 1700], [4.5, 1800]], [1], [4], "truncated"),
]
HEADER, *ROWS = CLEAN.splitlines()


def opened(text, columns=None, given=(None, None), name="t.csv", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_dataset(name, InputColumns(**columns or {}), given, **options)


def contents(dataset, indices=None):
    found = []
    for episode in map(dataset.episode, range(dataset.episodes) if indices is None else indices):
        assert (episode.terminated | episode.truncated).nonzero()[0].tolist() == [len(episode.rewards) - 1]
        end = "terminated" if episode.terminated[-1] else "truncated"
        found.append((episode.observations.tolist(), episode.actions.tolist(), episode.rewards.tolist(), end))
    return sorted(found)


def lines(*rows):
    return "\n".join(rows) + "\n"


def with_cells(change, delimiter=","):
    """`change` takes a column's name and a cell."""
    rows = [delimiter.join(map(change, HEADER.split(","), row.split(","))) for row in ROWS]
    return lines(HEADER.replace(",", delimiter), *rows)


def flags_as(false, true):
    return with_cells(lambda name, cell: [false, true][int(cell)] if name in ("terminated", "truncated") else cell)


def dated(*steps):
    return with_cells(lambda name, cell: steps[int(cell)] if name == "step" else cell)


def in_percent(name, cell):
    return f"{float(cell) * 100:g}\u00a0%" if name == "obs_0" else cell


def with_thousands(name, cell):
    return f"{float(cell):,}".removesuffix(".0") if cell else cell


SAVED = {
    "clean": CLEAN,
    "reversed": lines(HEADER, *ROWS[::-1]),
    "windows": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": with_cells(lambda _, cell: f'"{cell.replace(".", ",")}"'),
    "thousands": with_cells(lambda *each: f'"{with_thousands(*each)}"'),
    "german": with_cells(lambda *each: with_thousands(*each).translate(str.maketrans(",.", ".,")), ";"),
    "french": with_cells(lambda *each: with_thousands(*each).translate(str.maketrans(",.-", "\u202f,\u2212")), ";"),
    "accounts": CLEAN.replace(",-2,", ",($2.00),").replace(",1.5,", ",$1.50,"),
    "percentages": with_cells(lambda *each: in_percent(*each).replace(".", ","), ";"),
    "title": lines("sep=,", "Export of Monday, by action", ",,,", "", CLEAN),
    "blank rows": lines(HEADER, "", ROWS[0], ",,,,,,,", "  ", "# checked", *ROWS[1:], "", ",,"),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": lines(HEADER.title().replace("_", " "), *ROWS),
    "trailing delimiters": lines(HEADER, *(f"{row}," for row in ROWS)),
    "an index": lines(f",{HEADER}", *(f"{number},{row}" for number, row in enumerate(ROWS))),
    "joined": lines(HEADER, *ROWS[:4], HEADER, *ROWS[2:]),
    "TRUE": flags_as("FALSE", "TRUE"),
    "yes or nothing": flags_as("", "yes"),
    "floats": with_cells(lambda _, cell: cell and str(float(cell))),
    "NA": with_cells(lambda _, cell: cell or "NA"),
    "named episodes": with_cells(lambda name, cell: f"run {cell}" if name == "episode" else cell),
    "dates": with_cells(lambda name, cell: f"2031-01-{int(cell) + 9:02} 08:00" if name == "step" else cell),
    "month first": dated("1/31/2031 9:05 PM", "2/1/2031 8:00 AM", "2/1/2031 1:00 PM"),
    "day first": dated("12/01/2031", "01/02/2031", "13/02/2031"),
    "dotted dates": dated("12.01.2031", "01.02.2031", "02.02.2031"),
    "year first": dated("2031/01/12", "2031/02/01", "2031/02/02"),
    "named months": dated("9 Jan 2031", "1 Feb 2031", "10 Feb 2031"),
    "zones": dated("2031-01-01T09:00+02:00", "2031-01-01T08:00Z", "2031-01-01T08:00:00.5Z"),
    "minus last": CLEAN.replace(",-2,", ",2-,"),
    "flag on the final row": CLEAN.replace("1250.5,0,1", "1250.5,0,0").replace("1600,,,0,0", "1600,,,0,1"),
    "reward to come": CLEAN.replace("1800,2,5", "1800,2,"),
    "no step": re.sub(r"(?m)^(\w+),\w+,", r"\1,", CLEAN),
    "no episode": re.sub(r"(?m)^\w+,", "", CLEAN),
    "neither": re.sub(r"(?m)^\w+,\w+,", "", CLEAN),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_gives_the_same_episodes_however_it_was_saved(form):
    dataset = opened(SAVED[form])
    assert contents(dataset) == EPISODES
    assert dataset.spaces == (spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(3))


def test_parquet_folders_partitions_archives_and_uris_give_the_same_episodes(tmp_path):
    fingerprint = opened(CLEAN).fingerprint()
    table = csv.read_csv("t.csv")
    pq.write_table(table, "t.parquet")
    pq.write_to_dataset(table, "partitions", ["episode"])
    vectors = pa.array(np.c_[table["obs_0"], table["obs_1"]].tolist())
    pq.write_table(table.drop_columns(["obs_0", "obs_1"]).append_column("obs", vectors), "lists.parquet")
    Path("mixed/old").mkdir(parents=True)
    pq.write_table(table[::2], "mixed/old/a.parquet")
    Path("mixed/b.csv.gz").write_bytes(gzip.compress(lines(HEADER, *ROWS[1::2]).replace(",", ";").encode()))
    Path("mixed/c.csv").write_text(HEADER)
    for stray in ("_SUCCESS", ".b.csv", "~$b.csv", "notes.txt"):
        Path("mixed", stray).write_text("?")
    for name in ("t.parquet", "partitions", "lists.parquet", "mixed", Path("mixed").resolve().as_uri()):
        dataset = open_dataset(name)
        assert (contents(dataset), dataset.fingerprint()) == (EPISODES, fingerprint), name
    assert opened(CLEAN.replace("1700", "1701")).fingerprint() != fingerprint


@pytest.mark.parametrize("cell", ['"[{}, {}]"', "[ {}  {} ]"])
def test_a_cell_may_hold_a_list(cell):
    rows = [row.split(",") for row in ROWS]
    rows = [",".join([*row[:2], cell.format(*row[2:4]), *row[4:]]) for row in rows]
    assert contents(opened(lines(HEADER.replace("obs_0,obs_1", "obs"), *rows))) == EPISODES


WRONG = {
    r"t.csv, row 4: 'obs_1' is '14OO', which is not a number": CLEAN.replace("1400", "14OO"),
    r"row 8: 'obs_1' is '14%'": lines("Title", "", HEADER, ROWS[0], " ", "", ROWS[1], ROWS[2].replace("1400", "14%")),
    r"row 4: 'obs_1' is empty, so the observation lacks a value": CLEAN.replace("1400", ""),
    r"row 4: 'obs_1' is 'NA', which counts as empty, so the observation lacks": CLEAN.replace("1400", "NA"),
    r"row 4: 'obs_1' is '1e39', which is too large": CLEAN.replace("1400", "1e39"),
    r"row 2: 'reward' is 'inf', which is too large": CLEAN.replace("0,1.5", "0,inf"),
    r"row 2: 'obs' is '1.250', which could mean 1250 or 1.2500": "obs;action;reward\n1.250;1;1\n2;0;1\n",
    r"row 2: 'obs' is '1,250', which could mean": 'obs,action,reward\n"1,250",1,1\n2,0,1\n',
    r"row 3: it has 9 cells, but the other rows have 8. .* needs quotes": CLEAN.replace("0.25", "0,25"),
    r"row 9: it has 2 cells": CLEAN + "Total,12\n",
    r"row 3: 'terminated' is 'maybe', but should be true or false": CLEAN.replace("-2,1", "-2,maybe"),
    r"row 3: 'action' is 'stay', which is not a number": CLEAN.replace("1300,1", "1300,stay"),
    r"row 2: it has no action, but is not the last row": CLEAN.replace("1200,0", "1200,"),
    r"row 2: it has no reward": CLEAN.replace("0,1.5", "0,"),
    r"row 6: it has a reward, but no action": CLEAN.replace("1600,,", "1600,,3"),
    r"row 8: 'episode' is empty": CLEAN.replace("2,1,4.5", ",1,4.5"),
    r"row 8: 'episode' is '1.23E\+15', which a spreadsheet has rounded": CLEAN.replace("2,1,4.5", "1.23E+15,1,4.5"),
    r"row 8: 'step' is empty": CLEAN.replace("2,1,4.5", "2,,4.5"),
    r"row 3: 'step' is '1/2/2031', in which either number could be the month": dated("1/1/2031", *["1/2/2031"] * 2),
    r"row 6: 'step' is '2031-02-30'. Write times as": dated("2031-02-27", "2031-02-28", "2031-02-30"),
    r"row 6: 'step' is '1/14/2031'. Write times as": dated("12/1/2031", "13/1/2031", "1/14/2031"),
    r"row 8: it has the same episode and step as t.csv, row 7": CLEAN.replace("2,1,4.5", "2,0,4.5"),
    r"row 2: the episode ends here, but goes on in t.csv, row 3": CLEAN.replace("1.5,0,0", "1.5,1,0"),
    r"row 3: its step is not after that of the row above": "t,obs,action,reward\n7,0,0,1\n5,0,1,1\n",
    r"row 3: 'obs' is '\[1\]', but other rows have lists of 2": "obs,action,reward\n[1 2],0,1\n[1],0,1\n",
    r"no column named reward. Its columns are 'episode', .*'gain'": "Title\n" + CLEAN.replace("reward", "gain"),
    r"no column named observation. Its columns are 'episode', 'step', 'x_0'": "A title\n" + CLEAN.replace("obs", "x"),
    r"has 2 columns named 'action'": CLEAN.replace("truncated", "action"),
    r"'done', which could mean two things": CLEAN.replace("terminated", "done"),
    r"nearly all of the table's reward is in the last rows": "episode,obs,action,reward\n0,0,0,0\n0,1,1,9\n",
    r"all of the table's actions are in the last rows": "episode,obs,action,reward\n0,0,0,0\n1,1,1,0\n",
    r"t.csv is not text in UTF-8": CLEAN.encode("utf-16"),
    r"t.csv, row 3 is not text in UTF-8": CLEAN.replace("0,1,0.25", "é,1,0.25").encode("latin-1"),
    r"has a header, but no rows": HEADER,
    r"t.csv is empty": "\n",
}


@pytest.mark.parametrize("message", WRONG)
def test_a_mistake_is_named_with_its_row(message):
    with pytest.raises(ConfigError, match=message):
        opened(WRONG[message])


@pytest.mark.parametrize(
    ("columns", "given", "message"),
    [
        ({"reward": "rewrad"}, (None, None), "no column 'rewrad' for the reward. Did you mean 'reward'"),
        ({"observation": ["obs_0", "reward"], "reward": "reward"}, (None, None), "'reward' cannot be in the obs"),
        ({}, (spaces.Box(0, 1, (3,)), None), "the observation has 2 numbers in a row, .* has 3"),
        ({}, (None, spaces.Discrete(2)), r"row 4: 'action' is '2', which does not fit Discrete\(2\)"),
        ({}, (spaces.MultiDiscrete([9, 2000]), None), "row 2: 'obs_0' is '0.5', which does not fit"),
        ({}, (spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(2)), None), "should be 'observation.a', 'obs"),
    ],
)
def test_columns_that_do_not_fit_the_settings_are_named(columns, given, message):
    with pytest.raises(ConfigError, match=message):
        opened(CLEAN, columns, given)


def test_columns_are_taken_in_the_order_given_and_several_are_combined():
    text = "shop,day,a,b,order,sales,cost,p\nx,1,1,2,0,5,-1,-0.5\nx,1,3,4,1,6,-2,-0.25\ny,1,5,6,1,7,-3,0\n"
    columns = {"episode": ["shop", "day"], "observation": ["b", "a"], "action": "order", "reward": ["sales", "cost"]}
    assert contents(opened(text, columns)) == [([[2, 1], [4, 3]], [0], [4], "truncated")]


@pytest.mark.parametrize("columns", [{}, {"logp": "log_prob"}])
def test_log_probabilities_in_any_form_change_nothing_and_naming_them_is_told(columns):
    dataset = opened(lines(f"{HEADER},log_prob", *(f"{row},[-0.5 -0.25]" for row in ROWS)), columns)
    assert contents(dataset) == EPISODES
    assert any("input_columns.logp changes nothing" in note for note in dataset.notes) == bool(columns)


def test_cloning_keeps_the_last_action_and_needs_no_reward():
    dataset = opened("episode,obs,action\n0,1,0\n0,2,1\n1,3,1\n", needs_outcomes=False)
    assert contents(dataset) == [([[1], [2], [2]], [0, 1], [0, 0], "truncated"), ([[3], [3]], [1], [0], "truncated")]


def test_no_step_is_made_up_across_a_missing_row():
    dataset = opened("episode,step,obs,action,reward\n" + lines(*(f"0,{t},{t},{t % 2},1" for t in (0, 1, 2, 4, 5))))
    assert [each[0] for each in contents(dataset)] == [[[0], [1], [2]], [[4], [5]]]
    assert [dataset.episode(index).from_start for index in range(2)] == [True, False]
    assert "Steps are missing in 1 place, as before t.csv, row 5. The episodes are cut there." in dataset.notes


def test_transitions_with_their_next_observation_may_be_in_any_order_without_episodes():
    dataset = opened("obs,action,reward,next_obs,terminated\n5,0,1,6,1\n1,1,2,2,0\n2,0,3,3,0\n8,1,4,9,0\n")
    assert contents(dataset) == [
        ([[1], [2], [3]], [1, 0], [2, 3], "truncated"),
        ([[5], [6]], [0], [1], "terminated"),
        ([[8], [9]], [1], [4], "truncated"),
    ]


def test_the_next_observation_may_be_empty_in_each_episodes_last_row():
    table = pandas.read_csv(io.StringIO(CLEAN))
    table[["next_obs_0", "next_obs_1"]] = table.groupby("episode")[["obs_0", "obs_1"]].shift(-1)
    dataset = opened(table.to_csv())
    assert (contents(dataset), len(dataset.notes)) == (EPISODES, 1)


@pytest.mark.parametrize(
    ("names", "cells", "space"),
    [
        ("action", ["3", "1.0"], spaces.Discrete(3, start=1)),
        ("action", ["TRUE", "false"], spaces.Discrete(2)),
        ("action", ["-0.5", "2"], spaces.Box(-0.5, 2, (1,))),
        ("action", ["0", "500"], spaces.Box(0, 500, (1,), np.int64)),
        ("action", ["sell", "None", "Sell ", "buy", "buy.", "\uff42uy"], Words(["buy", "None", "sell"])),
        ("action_1,action_0", ["0,5", "1,7"], spaces.MultiDiscrete([3, 2], start=[5, 0])),
        ("action_0,action_1", ["0,up", "1,down"], spaces.Tuple([spaces.Discrete(2), Words(["down", "up"])])),
        ("action.b,action.a", ["0,1", "1,2"], spaces.Dict(a=spaces.Discrete(2, start=1), b=spaces.Discrete(2))),
    ],
)
def test_the_action_space_is_inferred_and_shown(names, cells, space):
    dataset = opened(lines(f"obs,{names}", *(f"0,{cell}" for cell in cells)), needs_outcomes=False)
    assert dataset.spaces[1] == space
    assert f"action_space is {space}" in dataset.notes[0]
    assert all(map(space.contains, dataset.episode(0).actions))


def test_words_get_their_numbers_from_the_alphabet_or_from_the_space():
    text = with_cells(lambda name, cell: cell and ["buy", "hold", "SELL"][int(cell)] if name == "action" else cell)
    assert contents(opened(lines(HEADER, *text.splitlines()[:0:-1]))) == EPISODES
    given = None, Words(["sell", "hold", "buy"])
    assert [each[1] for each in contents(opened(text, given=given))] == [[2, 1], [0, 2], [1]]
    with pytest.raises(ConfigError, match="row 4: 'action' is 'SELL', which is not one of 'buy', 'hold'"):
        opened(text, given=(None, Words(["buy", "hold"])))
    with pytest.raises(ConfigError, match=r"row 2: 'action' is 'buy', but Discrete\(3\) takes numbers. .*words"):
        opened(text, given=(None, spaces.Discrete(3)))


def test_a_dict_is_filled_by_its_keys_and_a_struct_gives_one():
    space = spaces.Dict(speed=spaces.Box(0, 9, (2,)), gear=spaces.Discrete(4))
    columns = {"observation": ["speed_0", "speed_1", "gear"]}
    dataset = opened("speed_0,speed_1,gear,action\n1,2,3,0\n", columns, (space, None), needs_outcomes=False)
    pq.write_table(pa.table({"obs": [{"speed": [1, 2], "gear": 3}], "action": [0]}), "t.parquet")
    for each in (dataset, open_dataset("t.parquet", needs_outcomes=False)):
        first = each.episode(0).observations[0]
        assert (first["speed"].tolist(), first["gear"]) == ([1, 2], 3)


def numbered(episodes, name="{}", seed=0):
    """Each observation is its episode's number, and each reward its step."""
    rows = [f"{name.format(e)},{t},{e},{t % 2},{t},{int(t == 4)}" for e in range(episodes) for t in range(5)]
    random.Random(seed).shuffle(rows)
    return lines("episode,step,obs,action,reward,terminated", *rows)


def held_out(dataset, fraction=0.1):
    return {int(each[0][0][0]) for each in contents(dataset, dataset.split(fraction).held_out)}


@pytest.mark.parametrize(("name", "expected"), [("{}", {2, 7, 15}), ("run-{}", {2, 16})])
def test_an_episode_keeps_its_side_when_the_table_grows_or_is_reordered(name, expected):
    """The sides are written out, since a run that is resumed in a later release depends on them."""
    assert held_out(opened(numbered(20, name))) == expected
    grown = opened(numbered(1000, name, seed=1))
    assert held_out(grown) & set(range(20)) == expected
    assert len(held_out(grown)) == pytest.approx(100, abs=20)
    assert held_out(grown, 0.05) < held_out(grown)


def test_an_episode_without_a_name_keeps_its_side_too():
    def table(episodes):
        return lines("obs,action,reward,terminated", *(f"{e},{t},1,{t}" for e in episodes for t in range(2)))

    before = held_out(opened(table(range(100))))
    assert before == held_out(opened(table(range(200)[::-1]))) & set(range(100))
    assert 3 < len(before) < 20


def test_a_table_of_many_pieces_gives_the_same_episodes(monkeypatch):
    whole = opened(numbered(2000))
    Path("parts").mkdir()
    header, *rows = numbered(2000, seed=1).splitlines()
    for part in range(10):
        Path(f"parts/{part}.csv").write_text(lines(header, *rows[part::10]))
    monkeypatch.setattr(grouping, "PIECE_BYTES", 20_000)
    pieced = open_dataset("parts")
    assert (contents(pieced), held_out(pieced), pieced.steps) == (contents(whole), held_out(whole), 10_000)


@pytest.mark.parametrize(
    ("words", "cells"),
    [
        (["1", "2", "0"], ["1", "2", "0"]),
        (["1", "2", "3"], ["1.0", "2.0", "3.0"]),
        (["none", "10% off", "20% off"], ["none", "10% off", "20% OFF"]),
        (["true", "false", "inf"], ["TRUE", "FALSE", "inf"]),
        (["NA", "EU", "APAC"], ["NA", "EU", "APAC"]),
        (["buy", "hold", "sell"], ["0", "1", "2"]),
    ],
)
def test_words_that_the_space_lists_are_not_taken_for_numbers_or_empty_cells(words, cells):
    text = with_cells(lambda name, cell: cell and cells[int(cell)] if name == "action" else cell)
    assert contents(opened(text, given=(None, Words(words)))) == EPISODES


def test_a_column_that_is_not_found_because_of_the_files_encoding_names_the_encoding():
    text = "Load,Wear (µm),action,Margin €\n1,2,0,5\n1,3,1,6\n"
    for columns in ({"observation": ["Load", "Wear (µm)"]}, {"observation": "Load", "reward": "Margin €"}):
        with pytest.raises(ConfigError, match=r"t\.csv is not text in UTF-8"):
            opened(text.encode("cp1252"), columns)
