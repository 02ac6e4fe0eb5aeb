"""`ray-rl train`."""

from typing import Annotated

import typer

from ray_rl.cli.common import FileAndSettings, OneExperiment, TrustCode, file_and_changes, reporting_errors
from ray_rl.cli.runs import Run, runs_of, with_seeds


def command(
    arguments: FileAndSettings = None,
    local: Annotated[bool, typer.Option("--local", help="Run in this process, without Ray.")] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run in run_dir, or the one that has these settings.")
    ] = False,
    trust_code: TrustCode = False,
    experiment: OneExperiment = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Run each setting with N seeds, from `seed` or from 0.")
    ] = None,
) -> None:
    """Train an agent: ray-rl train env=CartPole-v1 model.use_lstm=true stop.training_iteration=20"""
    with reporting_errors():
        file, changes = file_and_changes(arguments)
        if local:
            changes["local_mode"] = True
        runs = runs_of(file, changes, experiment, partial=resume)
        if seeds:
            runs = with_seeds(runs, seeds)
    if not resume:
        from ray_rl.resolver.unscheduled import refuse_unscheduled_evaluation

        for run in runs:
            with reporting_errors(file, changes, run.experiment):
                refuse_unscheduled_evaluation(run.settings)

    from ray_rl.cli.sweep import Sweep, train
    from ray_rl.training.check import check_env_and_stop

    if len(runs) == 1 and runs[0].samples == 1:
        with reporting_errors(file, changes, runs[0].experiment):
            train(runs[0], resume=resume, trust_code=trust_code)
        return
    if not resume:
        for run in _one_for_each_env_and_stop(runs):
            with reporting_errors(file, changes, run.experiment):
                check_env_and_stop(run.settings)
    with reporting_errors():
        Sweep(runs, file, changes, resume, trust_code).train()


def _one_for_each_env_and_stop(runs: list[Run]) -> list[Run]:
    distinct = {}
    for run in runs:
        values = [run.settings.get(name) for name in ("env", "env_wrappers", "input", "stop")]
        distinct[repr(values)] = run
    return list(distinct.values())
