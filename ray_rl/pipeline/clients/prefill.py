"""Recorded episodes that a replay starts with, before envs add steps of their own."""

from collections.abc import Iterator

from ray_rl.core import Fragment, Tree, tree
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.env_runners.datasets.episode_stream import DatasetSpec
from ray_rl.env_runners.datasets.reader import DatasetReader
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.learners.worker import LearnerWorker
from ray_rl.modules.normaliser import filtered_columns
from ray_rl.pipeline.clients.learner import LearnerClient

RECORDER = -1  # in place of a runner's index, so that no env's steps continue a recorded episode


class Prefill:
    """The driver reads the dataset. Unless they are `counted` already, its steps join the learner's statistics once."""

    def __init__(self, runners: EnvRunnerSpec, dataset: DatasetSpec, learner: LearnerClient, *, counted: bool) -> None:
        self.steps = dataset.steps
        self._reader = DatasetReader(runners, dataset)
        self._episodes = len(dataset.split.learned)
        self._filtered = filtered_columns(runners.module_specs[DEFAULT_POLICY])
        self._learner = learner
        self._counted = counted
        self._given: set[int] = set()  # the shards that have had their share

    def share(self, shard: int, shards: int) -> Iterator[dict[str, Fragment]]:
        """One shard's episodes, a few at a time, as runners would send them."""
        is_new = not self._counted and shard not in self._given
        self._given.add(shard)
        place = self._episodes * shard // shards
        end = self._episodes * (shard + 1) // shards
        while place < end:
            reading = self._reader.read_for_replay(place, end - place)
            place += reading.episodes
            if is_new:
                steps = self._for_statistics(reading.fragment)
                self._learner.call(LearnerWorker.observe, RECORDER, {DEFAULT_POLICY: steps})
            yield {DEFAULT_POLICY: reading.fragment}

    def _for_statistics(self, fragment: Fragment) -> Fragment:
        """In one lane: side by side, the rewards of several episodes would pass for one fault of an env's copies."""
        steps: Tree = fragment.steps
        inputs = {key: column for key, column in steps["inputs"].items() if key == "prev_reward"}
        inputs["obs"] = {key: column for key, column in steps["inputs"]["obs"].items() if key in self._filtered}
        kept = {key: steps[key] for key in ("reward", "terminated", "first", "valid")} | {"inputs": inputs}
        valid = steps["valid"].T
        return Fragment(tree.apply(lambda column: column.swapaxes(0, 1)[valid][:, None], kept), {})
