"""The calls to each service's own client."""

import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar

from ray_rl.report.names import readable, settings_as_text
from ray_rl.report.scalars import Row
from ray_rl.storage.schemas import LoggerFile

STEPS = "num_env_steps_sampled_lifetime"


class Client(ABC):
    id: str
    step: int  # the last that the service has, or has been sent since

    @abstractmethod
    def __init__(self, keywords: Mapping[str, Any], name: str, note: LoggerFile) -> None:
        """Go on with the run that the note names, or start one with this name if the service has none."""

    @abstractmethod
    def describe(self, settings: dict[str, Any]) -> None:
        """The settings are in their stored form."""

    @abstractmethod
    def mark(self, key: str, text: str) -> None: ...

    @abstractmethod
    def log(self, rows: Sequence[Row]) -> None:
        """Send those rows that the service lacks. It is given all of the run's, and again after a failure."""

    @abstractmethod
    def upload(self, file: Path) -> None:
        """Send a video or its trace, unless the service has it."""

    @abstractmethod
    def finish(self, state: str) -> None: ...


class Wandb(Client):
    """W&B's own step can only rise, but an evaluation may come late. So evaluation has an axis of its own.

    Its client takes a row at once and sends it later, so only the server knows what has arrived. After a resume the
    client is therefore given every row again, and it drops those up to the server's last.
    """

    _LONGEST_RETRY_S = 10.0  # so that the end of an outage is noticed well within the wait at a run's end

    def __init__(self, keywords: Mapping[str, Any], name: str, note: LoggerFile) -> None:
        import wandb

        self._video = wandb.Video
        settings = wandb.Settings(
            console="off",
            x_disable_meta=True,
            x_disable_stats=True,
            x_file_stream_retry_wait_max_seconds=self._LONGEST_RETRY_S,
            x_graphql_retry_wait_max_seconds=self._LONGEST_RETRY_S,
            x_file_transfer_retry_wait_max_seconds=self._LONGEST_RETRY_S,
        )
        keywords = {"name": name, **keywords, "settings": settings}
        has_begun = note["step"] or note["resumed_at"]
        try:
            self._run = wandb.init(**keywords, id=note["id"], resume="must" if has_begun else "allow")
        except wandb.Error as error:
            is_gone = isinstance(error, wandb.errors.UsageError) or "deleted" in str(error)
            if not is_gone:
                raise
            successor = sha256(note["id"].encode()).hexdigest()[:12]  # a deleted run's id cannot be used again
            self._run = wandb.init(**keywords, id=successor, resume="allow")
        self.id = self._run.id
        if self._run.offline or self._run.disabled:
            self.step = note["step"]
            self._given = note["step"]
        else:
            self.step = self._run.summary.get("_step", 0)
            self._given = 0
        self._run.define_metric("evaluation/*", step_metric=f"evaluation/{STEPS}")

    def describe(self, settings: dict[str, Any]) -> None:
        self._run.config.update(readable(settings), allow_val_change=True)

    def mark(self, key: str, text: str) -> None:
        self._run.summary[key] = text

    def log(self, rows: Sequence[Row]) -> None:
        for step, together in _by_step(rows):
            if step > self._given:
                values: dict[str, Any] = {}
                for row in together:
                    values |= self._values(row, with_videos=step > self.step)
                self._run.log(values, step=step, commit=True)
                self._given = step
                self.step = max(self.step, step)

    def upload(self, file: Path) -> None:
        """A video goes with its row."""

    def finish(self, state: str) -> None:
        self._run.finish(exit_code=int(state in ("failed", "killed")))

    def _values(self, row: Row, *, with_videos: bool) -> dict[str, Any]:
        values: dict[str, Any] = dict(row.numbers)
        if row.pool == "evaluation":
            values[f"evaluation/{STEPS}"] = row.step
        if not with_videos:
            return values
        clips = []
        for video in row.videos:
            with suppress(OSError):  # it has just been removed
                clips.append(self._video(video["path"], _caption(video), format="mp4"))
        if clips:
            values["env_runners/videos" if row.pool == "training" else "evaluation/videos"] = clips
        return values


def _by_step(rows: Sequence[Row]) -> list[tuple[int, list[Row]]]:
    """W&B's steps, each with a result's training row and its first round. Each further round takes the next step."""
    steps: list[tuple[int, list[Row]]] = []
    for row in rows:
        if row.pool == "training":
            steps.append((row.step, [row]))
            continue
        step, together = steps[-1]
        if together[-1].pool == "evaluation":
            steps.append((step + 1, [row]))
        else:
            together.append(row)
    return steps


class Mlflow(Client):
    """MLflow takes a batch in parts. So each row ends with a number whose arrival shows that the row is whole.

    A number's time is the run's start plus its seconds of training. It is thus the same at every try, and MLflow keeps
    only one of two that are alike.
    """

    _STATUSES: ClassVar = {"finished": "FINISHED", "failed": "FAILED"}
    _ROW_ENDS: ClassVar = {"training": "training_iteration", "evaluation": "evaluation/weights_iteration"}
    _ID_TAG = "ray_rl.id"
    _VIDEOS = "videos"
    _LONGEST_KEY = 250
    _LONGEST_VALUE = 6000

    def __init__(self, keywords: Mapping[str, Any], name: str, note: LoggerFile) -> None:
        from mlflow import MlflowClient, entities

        self._entities = entities
        client = MlflowClient(keywords.get("tracking_uri"))
        self._client = client
        experiment = self._experiment(
            keywords.get("experiment_name") or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "ray_rl"
        )
        tags = keywords.get("tags", {})
        if run := self._earlier_run(experiment, note["id"]):
            client.update_run(run.info.run_id, "RUNNING", keywords.get("run_name"))
            client.log_batch(run.info.run_id, tags=[entities.RunTag(*tag) for tag in tags.items()])
        else:
            run = client.create_run(
                experiment, tags=tags | {self._ID_TAG: note["id"]}, run_name=keywords.get("run_name", name)
            )
        self.id = run.info.run_id
        self._began_ms = run.info.start_time
        self._last = {pool: self._last_step(key) for pool, key in self._ROW_ENDS.items()}
        self.step = max(self._last["training"], 0)

    def describe(self, settings: dict[str, Any]) -> None:
        """MLflow cannot change a parameter, so one that a resume changes becomes a tag."""
        texts = {self._key(key): text[: self._LONGEST_VALUE] for key, text in settings_as_text(settings).items()}
        known = self._client.get_run(self.id).data.params
        params = [self._entities.Param(key, text) for key, text in texts.items() if key not in known]
        tags = [self._entities.RunTag(key, text) for key, text in texts.items() if known.get(key, text) != text]
        self._client.log_batch(self.id, params=params, tags=tags)

    def mark(self, key: str, text: str) -> None:
        self._client.set_tag(self.id, key, text)

    def log(self, rows: Sequence[Row]) -> None:
        last = dict(self._last)
        metrics = []
        for row in rows:
            if row.numbers and row.step > last[row.pool]:
                last[row.pool] = row.step
                time_ms = self._began_ms + int(1000 * row.seconds)
                for key in sorted(row.numbers, key=lambda key: key in self._ROW_ENDS.values()):
                    metrics.append(self._entities.Metric(self._key(key), row.numbers[key], time_ms, row.step))
        self._client.log_batch(self.id, metrics, synchronous=True)
        self._last = last
        self.step = last["training"]

    def upload(self, file: Path) -> None:
        if file.name not in self._uploaded:
            self._client.log_artifact(self.id, str(file), self._VIDEOS)
            self._uploaded.add(file.name)

    def finish(self, state: str) -> None:
        self._client.set_terminated(self.id, self._STATUSES.get(state, "KILLED"))

    @cached_property
    def _uploaded(self) -> set[str]:
        return {posixpath.basename(file.path) for file in self._client.list_artifacts(self.id, self._VIDEOS)}

    def _experiment(self, name: str) -> str:
        from mlflow.exceptions import MlflowException

        found = self._client.get_experiment_by_name(name)
        try:
            return found.experiment_id if found else self._client.create_experiment(name)
        except MlflowException:  # another trial of the sweep may have just made it
            if not (found := self._client.get_experiment_by_name(name)):
                raise
            return found.experiment_id

    def _earlier_run(self, experiment: str, noted: str) -> Any:
        """MLflow chooses a run's id, so until that has been noted the run is known by a tag. A deleted one is gone."""
        for field in ("attributes.run_id", f"tags.`{self._ID_TAG}`"):
            for run in self._client.search_runs([experiment], f"{field} = '{noted}'", max_results=1):
                return run
        return None

    def _last_step(self, key: str) -> int:
        return max((metric.step for metric in self._client.get_metric_history(self.id, key)), default=-1)

    def _key(self, name: str) -> str:
        """MLflow takes only some characters, and a key must also be a plain relative path.

        A name that has to be changed ends with a hash of what it was, which keeps it apart from all others.
        """
        parts = re.sub(r"[^\w./ -]", "_", name).split("/")
        key = "/".join(re.sub(r"^\.\.?|^$", "_", part) for part in parts)
        if key == name and len(key) <= self._LONGEST_KEY:
            return key
        ending = "-" + sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
        return key[: self._LONGEST_KEY - len(ending)] + ending


def _caption(video: Mapping[str, Any]) -> str:
    if "opponent" in video:
        ending = f"{video['outcome']} against {video['opponent']}"
    else:
        ending = f"return {video['episode_return']:g}"
    return f"{video.get('selected', 'first')}: {ending}"


CLIENTS: dict[str, type[Client]] = {"wandb": Wandb, "mlflow": Mlflow}
