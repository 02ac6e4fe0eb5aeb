from collections import OrderedDict, namedtuple

import numpy as np
import pytest

from ray_rl.core import tree


def test_apply_reaches_every_leaf_of_one_tree_as_of_several():
    nested = {"a": 1, "b": (2, OrderedDict(c=[3]), ()), "d": {}, "e": namedtuple("Pair", "x y")(4, 5)}
    doubled = {"a": 2, "b": (4, {"c": [3, 3]}, ()), "d": {}, "e": (8, 10)}  # a list is a leaf
    assert tree.apply(lambda x: x + x, nested) == tree.apply(lambda x, y: x + y, nested, nested) == doubled
    assert tree.apply(abs, -1) == 1


def test_assign_writes_in_place_and_matches_by_key():
    arrays = {"a": np.zeros(2), "b": (np.zeros(2), {"c": np.zeros(2)})}
    tree.assign(arrays, 1, {"b": (2, {"c": 3}), "a": 1, "unused": 4})
    assert [leaf.tolist() for leaf in tree.leaves(arrays)] == [[0, 1], [0, 2], [0, 3]]


def test_assign_refuses_tuples_of_different_lengths():
    with pytest.raises(ValueError, match="shorter"):
        tree.assign((np.zeros(1), np.zeros(1)), 0, (1,))
