"""The calls to each service's own client."""

import os
import re
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from ray_rl.training.report.scalars import Row
from ray_rl.training.report.shown_run import settings_as_text
from ray_rl.video.download import TRACE

STEPS = "num_env_steps_sampled_lifetime"


class Client(ABC):
    place: ClassVar[tuple[str, ...]]  # the keywords that say where a run is. With others, it is a new run
    id: str

    @abstractmethod
    def __init__(self, keywords: Mapping[str, Any], name: str, earlier: str | None) -> None:
        """Start a run with this name, or go on with the one whose id is `earlier`."""

    @abstractmethod
    def describe(self, settings: dict[str, Any]) -> None: ...

    @abstractmethod
    def log(self, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    def add_videos(self, row: Row) -> None:
        """Send the row's videos, or get them ready for `log` to send."""

    @abstractmethod
    def finish(self, state: str) -> None: ...


class Wandb(Client):
    """W&B's own step can only rise, but an evaluation may come late. So evaluation has an axis of its own."""

    place = ("project", "entity")

    def __init__(self, keywords: Mapping[str, Any], name: str, earlier: str | None) -> None:
        import wandb

        self.id, self._video, self._step = earlier or uuid.uuid4().hex[:12], wandb.Video, 0
        quiet = wandb.Settings(console="off", x_disable_meta=True, x_disable_stats=True)
        self._run = wandb.init(**{"name": name, **keywords}, id=self.id, resume="allow", settings=quiet)
        self._run.define_metric("evaluation/*", step_metric=f"evaluation/{STEPS}")

    def describe(self, settings: dict[str, Any]) -> None:
        self._run.config.update(settings, allow_val_change=True)

    def log(self, rows: Sequence[Row]) -> None:
        by_step: list[tuple[int, dict[str, Any]]] = []
        for row in rows:
            values: dict[str, Any] = dict(row.numbers)
            if row.pool == "training":
                by_step.append((row.step, values))
            elif f"evaluation/{STEPS}" in by_step[-1][1]:  # a second round in one result needs a step of its own
                by_step.append((by_step[-1][0] + 1, values | {f"evaluation/{STEPS}": row.step}))
            else:
                by_step[-1][1].update(values | {f"evaluation/{STEPS}": row.step})
        for step, values in by_step:
            if step > self._step:  # otherwise an earlier try has sent it
                self._run.log(values, step=step, commit=True)
                self._step = step

    def add_videos(self, row: Row) -> None:
        if row.videos:
            clips: Any = [self._video(each["path"], _caption(each), format="mp4") for each in row.videos]
            row.numbers[f"{'env_runners' if row.pool == 'training' else row.pool}/videos"] = clips

    def finish(self, state: str) -> None:
        self._run.finish(exit_code=int(state in ("failed", "killed")))


class Mlflow(Client):
    place = ("tracking_uri", "experiment_name")
    _STATUSES: ClassVar = {"finished": "FINISHED", "failed": "FAILED"}
    _LONGEST_KEY, _LONGEST_VALUE = 250, 6000

    def __init__(self, keywords: Mapping[str, Any], name: str, earlier: str | None) -> None:
        from mlflow import MlflowClient, entities, exceptions

        self._entities = entities
        self._client = client = MlflowClient(keywords.get("tracking_uri"))
        try:
            if earlier:
                self.id = earlier
                client.update_run(earlier, "RUNNING", keywords.get("run_name"))
                client.log_batch(earlier, tags=[entities.RunTag(*tag) for tag in keywords.get("tags", {}).items()])
                return
        except exceptions.MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):  # gone, or deleted
                raise
        experiment = keywords.get("experiment_name") or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "ray_rl"
        found = client.get_experiment_by_name(experiment)
        try:
            number = found.experiment_id if found else client.create_experiment(experiment)
        except exceptions.MlflowException:  # another trial of the sweep may have just made it
            if not (found := client.get_experiment_by_name(experiment)):
                raise
            number = found.experiment_id
        self.id = client.create_run(
            number, tags=keywords.get("tags"), run_name=keywords.get("run_name", name)
        ).info.run_id

    def describe(self, settings: dict[str, Any]) -> None:
        """MLflow cannot change a parameter, so one that a resume changes becomes a tag."""
        texts = {self._key(key): text[: self._LONGEST_VALUE] for key, text in settings_as_text(settings).items()}
        known = self._client.get_run(self.id).data.params
        params = [self._entities.Param(key, text) for key, text in texts.items() if key not in known]
        tags = [self._entities.RunTag(key, text) for key, text in texts.items() if known.get(key, text) != text]
        self._client.log_batch(self.id, params=params, tags=tags)

    def log(self, rows: Sequence[Row]) -> None:
        now, metric = int(1000 * time.time()), self._entities.Metric
        metrics = [metric(self._key(key), value, now, row.step) for row in rows for key, value in row.numbers.items()]
        self._client.log_batch(self.id, metrics)

    def add_videos(self, row: Row) -> None:
        for video in dict.fromkeys(Path(each["path"]) for each in row.videos):
            for file in filter(Path.exists, (video, video.with_suffix(TRACE))):
                self._client.log_artifact(self.id, str(file), "videos")

    def finish(self, state: str) -> None:
        self._client.set_terminated(self.id, self._STATUSES.get(state, "KILLED"))

    def _key(self, name: str) -> str:
        """MLflow takes only some characters, and a key must also be a plain relative path."""
        parts = re.sub(r"[^\w./ -]", "_", name)[: self._LONGEST_KEY].split("/")
        return "/".join(re.sub(r"^\.\.?|^$", "_", part) for part in parts)


def _caption(video: Mapping[str, Any]) -> str:
    ending = (
        f"{video['outcome']} against {video['opponent']}"
        if "opponent" in video
        else f"return {video['episode_return']:g}"
    )
    return f"{video.get('selected', 'first')}: {ending}"


CLIENTS: dict[str, type[Client]] = {"wandb": Wandb, "mlflow": Mlflow}
