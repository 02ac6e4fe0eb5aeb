"""Showing a run's progress: one live line on a terminal, plain lines anywhere else."""

import math
import os
import shlex
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, Self, TextIO, cast

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ray_rl.core import EnvRunnerResult, Result, VideoResult
from ray_rl.core.costs import costs_in, excess, figure
from ray_rl.core.fragment import SUCCESS
from ray_rl.core.result import OpponentResult
from ray_rl.core.scores import validation_loss, videos_in
from ray_rl.report.page import PAGE
from ray_rl.report.toward_stop import Outlook, TowardStop
from ray_rl.storage.checkpoint import BEST, LATEST
from ray_rl.storage.choice import choose
from ray_rl.storage.run_folder import RunFolder

_BARS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 48
_PLAIN_INTERVAL_S = 1.0
_MOST_INFO_METRICS = 3  # that a line has room for


class _Output:
    """The standard output, which goes nowhere once its terminal or its pipe has closed. The run does not need it."""

    def __init__(self) -> None:
        self._stream = sys.stdout

    def write(self, text: str) -> None:
        self._unless_closed(self._stream.write, text)

    def flush(self) -> None:
        self._unless_closed(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _unless_closed(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


class TerminalProgress:
    def __init__(
        self, stop: Mapping[str, float], *, enabled: bool, info_keys: Iterable[str] = (), plays: bool = True
    ) -> None:
        self._plays = plays  # or it learns from a dataset, and has no return of its own
        self._info_keys = [key for key in info_keys if key != SUCCESS][:_MOST_INFO_METRICS]
        self._has_stop = bool(stop)
        self._toward_stop = TowardStop(stop)
        self._console = Console(
            file=cast(TextIO, _Output()), highlight=False, soft_wrap=True, markup=False, emoji=False, quiet=not enabled
        )
        self._live = Live(console=self._console, refresh_per_second=4) if enabled and sys.stdout.isatty() else None
        self._returns: list[float] = []
        self._recent: deque[tuple[float, int]] = deque(maxlen=20)  # (seconds, env steps)
        self._unprinted: str | None = None
        self._printed_at = -math.inf

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
        self._flush()

    def say_start(self, folder: RunFolder, iteration: int) -> None:
        start = f", from iteration {iteration}" if iteration else ""
        self._say(f"Run folder: {folder.location}{start}")
        self._say(f"Page: {folder.location / PAGE}")
        self._say(f"To follow it live: ray-rl watch {shlex.quote(str(folder.path))}")
        if not self._has_stop:
            self._say("No stop condition: Ctrl-C saves and ends.")

    def say_end(self, reason: str, folder: RunFolder, best_video: Path | None) -> None:
        self._say(f"Stopped: {reason}.")
        if (folder.path / LATEST).exists():
            self._say(f"Latest checkpoint: {folder.location / LATEST}")
        if (folder.path / BEST).exists():
            self._say(f"Best checkpoint: {folder.location / BEST}")
            choice = choose(folder.path)
            self._say(f"Policy: iteration {choice.iteration}, {choice.reason}.")
            if choice.costs:
                self._say(f"{choice.limits_in_words}.")
        if (folder.path / PAGE).exists():
            self._say(f"Page: {folder.location / PAGE}")
        if best_video:
            self._say(f"Best video: {best_video}")

    def _say(self, message: str) -> None:
        self._flush()
        self._console.print(message)

    def show(self, result: Result) -> None:
        line = self._line(result)
        if self._live:
            self._live.update(Text(line).append(f"\n{self._curve(result)}", "cyan"))
        else:
            self._unprinted = line
            if time.monotonic() - self._printed_at >= _PLAIN_INTERVAL_S:
                self._flush()
        for video in videos_in(result):
            self._say(video_line(video))

    def _flush(self) -> None:
        if self._unprinted:
            self._console.print(self._unprinted)
            self._unprinted = None
            self._printed_at = time.monotonic()

    def _line(self, result: Result) -> str:
        seconds = result["time_total_s"]
        steps = result["num_env_steps_sampled_lifetime"]
        self._recent.append((seconds, steps))
        since, before = self._recent[0]
        parts = [f"iteration {result['training_iteration']}", f"{steps:,} steps", f"{seconds:.0f} s"]
        if seconds > since:
            parts.append(f"{(steps - before) / (seconds - since):,.0f} steps/s")
        self._toward_stop.add(result)
        if outlook := _outlook_line(self._toward_stop.outlook()):
            parts.append(outlook)
        if learners := result.get("num_healthy_learners"):
            parts.append(f"{learners} learners" if learners > 1 else "1 learner")
        league = result.get("self_play")
        measures = self._measures(result["env_runners"])
        if (loss := validation_loss(result)) is not None:
            parts.append(f"held-out loss {_number(loss)}")
        elif league:
            parts.append(f"Elo {league['elo']:.0f}{measures}")
        elif self._plays:
            parts.append(f"return {_returns(result['env_runners'])}{measures}")
        if evaluation := result.get("evaluation"):
            if not league:
                means = evaluation["env_runners"]
                parts.append(f"evaluation {_returns(means)}{self._measures(means)}")
            parts += map(record_line, evaluation.get("opponents", {}).items())
            for name, baseline in evaluation.get("baselines", {}).items():
                score = _number(baseline["episode_return_mean"])
                parts.append(f"{name} {score}{self._measures(baseline)}{_lead(baseline)}")
            if evaluation.get("stale"):
                parts.append("evaluation is stale")
        return " | ".join(parts)

    def _measures(self, means: Mapping[str, Any]) -> str:
        """The success rate, the costs and the info metrics, to follow a return."""
        line = ""
        if "success_rate" in means:
            line += f", success {means['success_rate']:.0%}"
        costs = costs_in(means)
        for key, cost in costs.items():
            over = "over " if excess({key: cost}) else ""
            line += f", {key} {figure(cost['value'])} ({over}limit {cost['limit']:,.10g})"
        for key in self._info_keys:
            if key not in costs:
                line += f", {key} {_number(means.get(f'{key}_mean', math.nan))}"
        return line

    def _curve(self, result: Result) -> str:
        """The training return over the whole run, or self-play's rating, as a row of bars."""
        if "self_play" in result:
            value = result["self_play"]["elo"]
        else:
            means = result["env_runners"]  # a zero-sum game's is one side's
            value = means["episode_return_mean"] or next(iter(means["module_episode_returns_mean"].values()))
        if math.isfinite(value):
            self._returns.append(value)
        if not self._returns:
            return ""
        stride = math.ceil(len(self._returns) / _CURVE_WIDTH)
        shown = self._returns[::-stride]  # from the newest, so that it is always among them
        low = min(shown)
        span = max(shown) - low or 1
        return "".join(_BARS[round((len(_BARS) - 1) * (value - low) / span)] for value in reversed(shown))


def _outlook_line(outlook: Outlook) -> str:
    """A score may end the run sooner than the counters say."""
    scores = [each for each in outlook["conditions"] if each["share"] is None]
    if outlook["share"] is None:
        return ", ".join(f"until {each['key'].rpartition('/')[2]} is {each['limit']:g}" for each in scores)
    line = f"{math.floor(100 * outlook['share'])}%"
    if seconds := outlook["seconds_left"]:
        left = timedelta(seconds=math.ceil(min(seconds, 1e9)))
        line += f", at most {left} left" if scores else f", {left} left"
    return line


def _returns(means: EnvRunnerResult) -> str:
    by_policy = means["module_episode_returns_mean"]
    detail = f" ({by_policy_line(by_policy)})" if 2 <= len(by_policy) <= 4 else ""
    return _number(means["episode_return_mean"]) + detail


def _lead(baseline: Mapping[str, Any]) -> str:
    """The policy's lead over a baseline, with its 95% interval."""
    lead, low, high = (baseline[key] for key in ("lead", "lead_low", "lead_high"))
    if math.isnan(lead):
        return ""
    interval = f", {_number(low)} to {_number(high)}" if math.isfinite(high - low) else ""
    return f" (our lead {_number(lead)}{interval})"


def by_policy_line(returns: dict[str, float]) -> str:
    return ", ".join(f"{policy} {_number(value)}" for policy, value in returns.items() if not math.isnan(value)) or "-"


def record_line(named: tuple[str, OpponentResult]) -> str:
    name, record = named
    return (
        f"against {name}: {record['win_rate']:.0%} won, {record['draw_rate']:.0%} drawn, {record['loss_rate']:.0%} lost"
    )


def video_line(video: VideoResult) -> str:
    selected = video.get("selected", "first")
    why = "" if selected == "first" else f"{selected}, "
    if "opponent" in video:
        return f"Video ({why}{video['outcome']} against {video['opponent']}): {video['path']}"
    if video.get("winners"):
        return f"Video ({why}{' and '.join(video['winners'])} won): {video['path']}"
    return f"Video ({why}return {_number(video['episode_return'])}): {video['path']}"


def _number(value: float) -> str:
    if math.isnan(value):
        return "-"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"
