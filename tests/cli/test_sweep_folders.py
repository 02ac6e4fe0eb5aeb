"""Each point of a grid has a folder of its own, which a resume finds again."""

import json
from pathlib import Path

import pytest

from tests.config.test_secrets import sweep

SAME_NAME = ["env_config.size={grid_search: SIZES}", "env_config.board.size={grid_search: [1]}"]
LONG_NAME = [f"env_config.{'a' * 100}={{grid_search: [1]}}", "env_config.size={grid_search: SIZES}"]


@pytest.mark.parametrize("axes", [SAME_NAME, LONG_NAME])
def test_a_new_point_does_not_take_the_folder_of_one_whose_label_is_alike(axes):
    def sizes_after(sizes, *options):
        assert sweep(*(axis.replace("SIZES", sizes) for axis in axes), *options).exit_code == 0
        files = sorted(Path("sweep").glob("*/run.json"))
        return [json.loads(file.read_text())["settings"]["env_config"]["size"] for file in files]

    assert sizes_after("[2, 3]") == [2, 3]
    assert sizes_after("[4, 2, 3]", "--resume") == [2, 3, 4]
