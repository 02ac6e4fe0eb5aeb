"""When a run's best checkpoint is chosen by playing, and what the run can afford for that."""

import logging
from contextlib import closing
from dataclasses import replace

from ray_rl.cluster.placement import Reservation
from ray_rl.config.settings import ENV_SETTINGS
from ray_rl.core import EvaluationResult
from ray_rl.core.errors import RayRLError
from ray_rl.env_runners.env_changes import EnvCall
from ray_rl.pipeline.iteration import Iteration, Progress
from ray_rl.resolver.start import RunStart
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.choice import choose
from ray_rl.storage.run_folder import RunFolder
from ray_rl.training.best.arena import Allowance, Arena, needs_room
from ray_rl.training.best.candidates import Candidates, has_same_weights
from ray_rl.training.best.halving import Halving
from ray_rl.training.best.keeper import BestCheckpoint, is_confirmed
from ray_rl.training.best.race import Race
from ray_rl.training.plan import Plan
from ray_rl.training.score import EpisodeScore, is_mean_of_episodes
from ray_rl.training.task import evaluation_task
from ray_rl.training.workers import Workers

logger = logging.getLogger(__name__)

_STEPS_SHARE = 0.2  # of the env steps of training and evaluation, for all of a run's contests together
_MIDWAY_SHARE = 0.1  # that those between calls of `fit(steps=)` may reach, which leaves the rest for the last
_LEAST_STEPS = 100  # fewer are not worth making envs for
_TIME_SHARE = 0.1
_LEAST_S = 2.0
# To start, and again to play, which may take twice that. Tune kills a trial that has not stopped within 10 s.
_CLOSING_TRIAL_S = 2.5


class Judge:
    def __init__(
        self, plan: Plan, workers: Workers, folder: RunFolder, keeper: BestCheckpoint, start: RunStart
    ) -> None:
        settings = plan.settings
        self._plan = plan
        self._workers = workers
        self._folder = folder
        self._keeper = keeper
        self._trained = plan.training.trained
        self._in_trial = start.trial is not None
        self._reservation = Reservation(gpus=start.reservation.gpus)
        self._plays = settings.confirm_best and settings.has_env and is_mean_of_episodes(plan)
        progress = Progress.from_json(start.checkpoint.progress) if start.checkpoint else Progress()
        # A run that was interrupted has had no contest for its earlier part.
        is_owed = keeper.best is not None and not (is_confirmed(keeper.best) or self._in_trial)
        self._steps = progress.env_steps if is_owed else 0
        self._began_s = 0.0 if is_owed else progress.time_total_s
        self._sampled = 0
        self._training_score = EpisodeScore(plan, plan.training)
        self._training_gave_the_score = False  # without which a 0 may only mean that the key is mistyped
        self._env_s = 0.0  # that the envs took for those, as if in one process
        self._spent_steps = 0
        self._spent_s = 0.0
        self._tried_at = 0  # the run's env steps when envs were last made for a contest
        self._judged: Checkpoint | None = None  # the final weights of the last contest that had a winner

    def after_iteration(self, iteration: Iteration) -> None:
        self._steps += iteration.env_steps
        if self._plays and iteration.episodes and not self._training_gave_the_score:
            self._training_gave_the_score = self._training_score.is_given_in(iteration.episodes)
        self._sampled += iteration.env_steps
        self._env_s += iteration.time_spent.env * self._workers.env_runners.size

    def after_evaluation(self, evaluation: EvaluationResult) -> None:
        self._steps += evaluation["env_runners"]["num_env_steps_sampled"]

    def midway(self, final: Checkpoint) -> None:
        """At the end of `fit(steps=)`, after which training may go on. Contests come at doubling intervals."""
        if not self._tried_at:
            self.at_the_end(final)
        elif final.progress["env_steps"] >= 2 * self._tried_at:
            self._beside_the_run(final, _MIDWAY_SHARE)

    def at_the_end(self, final: Checkpoint) -> None:
        self._beside_the_run(final, _STEPS_SHARE)

    def is_due(self, final: Checkpoint) -> bool:
        if not self._plays or self._keeper.is_of_another_task(final):
            return False
        judged = self._judged if is_confirmed(self._keeper.best) else None
        if judged and judged.iteration == final.iteration and has_same_weights(judged, final, self._trained):
            return False
        return self._allowance(final, _STEPS_SHARE).steps >= _LEAST_STEPS

    def after_closing(self, final: Checkpoint) -> None:
        """Once the run's own envs are closed."""
        allowance = self._allowance(final, _STEPS_SHARE)
        if self._in_trial:
            allowance.seconds = min(allowance.seconds, _CLOSING_TRIAL_S)
            allowance.start_s = _CLOSING_TRIAL_S
        try:
            self._hold_contest(final, allowance)
        except RayRLError as error:
            logger.warning("The best checkpoint is not confirmed, since its episodes could not be played: %s", error)
        if self._judged is final:
            choice = choose(self._folder.path)
            logger.info("Policy: iteration %d, %s.", choice.iteration, choice.reason)
            if choice.costs:
                logger.log(logging.WARNING if choice.breaks_limits else logging.INFO, "%s.", choice.limits_in_words)

    def _beside_the_run(self, final: Checkpoint, share: float) -> None:
        allowance = self._allowance(final, share)
        if self.is_due(final) and allowance.steps >= _LEAST_STEPS and not needs_room(self._plan):
            try:
                self._hold_contest(final, allowance)
            except RayRLError as error:  # perhaps there can be no more envs, so closing tries again
                logger.debug("The best checkpoint cannot be confirmed while the run is open: %s", error)

    def _allowance(self, final: Checkpoint, share: float) -> Allowance:
        run_s = final.progress["time_total_s"] - self._began_s
        step_s = self._env_s / self._sampled if self._env_s else run_s / max(self._steps, 1)
        training = self._plan.training
        return Allowance(
            steps=share * self._steps - self._spent_steps,
            seconds=max(_TIME_SHARE * run_s - self._spent_s, _LEAST_S),
            step_s=step_s,
            least_step_s=step_s * training.num_envs if training.concurrent else 0.0,
        )

    def _hold_contest(self, final: Checkpoint, allowance: Allowance) -> None:
        keeper = self._keeper
        arena = Arena(self._plan, final, allowance, self._env_calls(), self._reservation)
        candidates = Candidates(keeper, self._folder, final, self._trained)
        # An earlier winner has been tested already. In self-play, beating a fixed opponent more often says little.
        firm = candidates.needed[0] is keeper.winner or bool(self._plan.settings.self_play)
        halving = (Race if arena.limits else Halving)(arena, firm=firm)
        heir = final if keeper.is_a_guess else None
        try:
            with closing(arena):
                winner = halving.choose(candidates.needed, candidates.others(), heir)
                if winner is None:
                    score = None
                elif _is_confirmed_for(winner.weights, keeper, final):
                    score = winner.weights.score
                else:
                    score = halving.confirm(winner) or halving.unconfirmed(winner)
                    if not (arena.has_seen_the_score or self._training_gave_the_score):
                        score = None
        finally:
            self._spent_steps += allowance.spent_steps
            self._spent_s += allowance.spent_s
            if arena.was_used:
                self._tried_at = final.progress["env_steps"]
        if winner and score:
            keeper.crown(self._as_it_played(winner.weights, final), score.copy())
            self._judged = final

    def _as_it_played(self, winner: Checkpoint, final: Checkpoint) -> Checkpoint:
        """With the settings and the frozen policies that its score was earned with."""
        policies = final.policies | {name: winner.policies[name] for name in self._trained}
        return replace(
            winner,
            settings=final.settings,
            cost_limits=final.cost_limits,
            policies=policies,
            agents=final.agents,
            replay=(),
        )

    def _env_calls(self) -> list[EnvCall]:
        """A run that has no evaluation of its own is judged on the task that training has reached."""
        settings = self._plan.settings
        has_own = settings.evaluation_interval or not settings.evaluation_config.keys().isdisjoint(ENV_SETTINGS)
        calls = self._workers.env_calls
        return calls.evaluation_calls if has_own else calls.calls


def _is_confirmed_for(winner: Checkpoint, keeper: BestCheckpoint, final: Checkpoint) -> bool:
    """Whether it is the earlier winner, whose confirmed score is still that of this task."""
    same_task = evaluation_task(winner.settings) == evaluation_task(final.settings)
    same_envs = winner.progress["env_calls"] == final.progress["env_calls"]
    return winner is keeper.winner and is_confirmed(winner) and same_task and same_envs
