"""Opening the folder that a run writes to, with the `run.json` that describes it."""

from ray_rl.config import stored
from ray_rl.resolver.start import RunStart, iteration_of
from ray_rl.storage.origin import origin_of
from ray_rl.storage.ownership import FolderLock, Lease
from ray_rl.storage.remote_folder import RemoteRunFolder
from ray_rl.storage.run_folder import RunFolder
from ray_rl.storage.schemas import RunFile
from ray_rl.training.plan import Plan
from ray_rl.training.plan.used import values_used


def open_folder(start: RunStart, owner: FolderLock | Lease, plan: Plan) -> RunFolder:
    record_env = [plan.training.record_env, bool(plan.settings.evaluation_interval) and plan.evaluation.record_env]
    run_file = RunFile(
        settings=stored.to_json(plan.settings.as_dict()),
        used=stored.to_json(values_used(plan)),
        multi_agent=plan.multi_agent,
        origin=origin_of(owner.remote if isinstance(owner, Lease) else owner.path),
        trial=start.trial,
    )
    iteration = iteration_of(start.checkpoint)
    if isinstance(owner, Lease):
        return RemoteRunFolder(owner, run_file, iteration, record_env)
    return RunFolder(owner, run_file, iteration, record_env)
