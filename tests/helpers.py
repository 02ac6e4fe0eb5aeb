import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import psutil
import pytest

from ray_rl.backends import get_backend
from ray_rl.cluster.pool import WorkerId
from ray_rl.config import stored
from ray_rl.core import tree
from ray_rl.core.fragment import DEFAULT_POLICY, join
from ray_rl.core.weights import Weights
from ray_rl.env_runners.env_runner import EnvRunner
from ray_rl.learners.sequences import cut
from ray_rl.learners.worker import BlankStep, make_learner
from ray_rl.pipeline.iteration import Progress
from ray_rl.pipeline.stores.buffers import buffer_spec
from ray_rl.replay.buffer import ReplayBuffer
from ray_rl.resolver.reading import read_settings
from ray_rl.storage import checkpoint
from ray_rl.training.plan import make_plan
from tests.conftest import STARTUP
from tests.scripted import events


class Rig:
    """A learner and one runner with nothing between them, for tests that look at fragments and single updates."""

    def __init__(self, env, **settings):
        self.plan = make_plan(read_settings({"env": env, "seed": 0, **settings}), lambda name: None)
        self.settings, self.module_spec = self.plan.settings, self.plan.policies[DEFAULT_POLICY].module_spec
        self.ops = get_backend(self.settings.framework, training=True, gpu=self.settings.num_gpus > 0)
        self.learner = make_learner(replace(self.plan.learner.policies[DEFAULT_POLICY], seed=0), self.ops)
        self.algorithm = self.learner._algorithm
        self.runner = EnvRunner(self.plan.training, "env runner 1", WorkerId(0), 1, 0)

    def report(self, length, *, new_weights=True):
        return self.runner.sample(length, {DEFAULT_POLICY: self.learner.weights(0)} if new_weights else None)

    def fragment(self, length, **options):
        return self.report(length, **options).fragments[DEFAULT_POLICY]

    def buffer(self, *lengths):
        """A replay that holds a fragment of each length."""
        blank = BlankStep(self.learner.network.initial_state, self.learner.blank_extra)
        buffer = ReplayBuffer(buffer_spec(self.settings, self.learner._spec, blank, env=self.plan.training.env))
        for length in lengths:
            buffer.add(0, self.fragment(length))
        return buffer

    def batch(self, length):
        if self.plan.pipeline.store.keeps_steps:
            rng = np.random.default_rng(0)
            return self.learner._prepared(self.buffer(length).draw(1, 1.0, rng)[1][0], rng)
        fragment = self.learner.with_current_values(self.fragment(length))
        columns = self.algorithm.columns(fragment) | {"inputs": fragment.steps["inputs"]}
        return cut(fragment, columns, self.module_spec.sequence_length if self.learner.network.recurrent else 1)

    def weights(self, group="weights"):
        return Weights(self.learner.get_state().arrays, 0).group(group)

    def set_weights(self, weights, target=None):
        state = self.learner.get_state()
        changes = tree.flatten({"weights": weights, "target": target or {}})
        self.learner.set_state(replace(state, arrays=state.arrays | tree.apply(np.float32, changes)))

    def state_from_disk(self, folder):
        """The learner's state, after it has been written as a checkpoint and read back."""
        settings, policies = stored.to_json(self.settings.as_dict()), {"p": self.learner.get_state()}
        checkpoint.write(checkpoint.Checkpoint(settings, Progress().to_json(), policies), folder)
        return checkpoint.read(folder).policies["p"]

    def loss_and_gradient(self, batch, weights=None):
        """The loss's statistics, and its gradient by name."""
        ops, layout = self.ops, self.learner._layout
        batch = tree.apply(ops.asarray, batch)
        values = self.learner.coefficients(0)
        coefficients = {name: ops.asarray(np.array(value, np.float32)) for name, value in values.items()}

        def loss(flat):
            terms = self.learner.loss(
                flat,
                self.learner._state.vectors.get("target", {}),
                batch,
                coefficients,
                tuple(self.learner.assembly.learning_rates),
            )
            return terms["total_loss"], terms

        gradient, statistics = ops.gradient(loss, tree.apply(ops.asarray, layout.pack(weights or self.weights())))
        return tree.apply(ops.to_numpy, (statistics, layout.unpack(ops, gradient)))


def assert_close(actual, expected, tolerance=1e-4):
    actual, expected = tree.flatten(actual), tree.flatten(expected)
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=tolerance, atol=tolerance, err_msg=name)


def arrays_of(path, prefix="", policy=DEFAULT_POLICY):
    arrays = checkpoint.read(path).policies[policy].arrays
    return {name: array for name, array in arrays.items() if name.startswith(prefix)}


def metrics_of(run, name="metrics.jsonl"):
    return [json.loads(line) for line in (Path(run) / name).read_text().splitlines()]


def decode(path):
    with av.open(str(path)) as container:
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def painted_steps(path):
    """The step numbers that a Counter painted into a video."""
    return np.rint((decode(path).mean((1, 2, 3)) - 10) / 20).astype(int).tolist()


def python(source, *arguments, **options):
    """Run a script in a fresh process and give its output."""
    Path("script.py").write_text(textwrap.dedent(source))
    command = [sys.executable, "script.py", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    return done.stdout


def last_json(output):
    """Ray prints its own notices among a script's lines."""
    return json.loads([line for line in output.splitlines() if line.startswith(("[", "{"))][-1])


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def events_closed(log):
    """How many Counters were made, having checked that each of them was closed."""
    assert sorted(events(log, "closed")) == sorted(events(log, "made"))
    return len(events(log, "made"))


def assert_learner_sees_what_runner_saw(rig):
    """Over several iterations, the log-probabilities before each update are those that the runner stored."""
    update, gaps = rig.learner.take_gradient_steps, []

    def checked_update(batches, env_steps):
        batches = list(batches)
        weights, batch = tree.apply(rig.ops.asarray, (tree.unflatten(rig.weights()), batches[0]))
        outputs = rig.learner.network.sequences(weights, batch["inputs"], batch["state"], batch["first"])
        logp = rig.module_spec.actions.distribution(rig.ops, outputs["action_dist_inputs"]).logp(batch["action"])
        gaps.append(np.abs(rig.ops.to_numpy(logp) - batches[0]["logp"])[batches[0]["valid"]].max())
        return update(batches, env_steps)

    rig.learner.take_gradient_steps = checked_update
    for _ in range(4):
        fragment = join([rig.fragment(5, new_weights=i == 0) for i in range(3)])
        rig.learner.learn({0: fragment}, 0, np.random.default_rng(0))
    assert (
        np.ptp(fragment.steps["logp"][fragment.steps["valid"]]) > 0.01
    )  # they differ from step to step, so a wrong state would show
    assert max(gaps) < 1e-4


def wait_for_uploads(trainer):
    """Until the store has what training has sent it. Unlike `flush`, this sends nothing more."""
    for upload, _ in getattr(trainer._folder, "_uploads", ()):
        upload.result(60)


def abandon(trainer):
    """Leave a local trainer's run as a kill would: nothing more is written, and the system frees its lock."""
    wait_for_uploads(trainer)
    trainer._closed, trainer._abandoned = True, trainer._closing.pop_all()
    if lease := getattr(trainer._folder, "_lease", None):
        with lease._renewing:
            lease._released.set()
    with trainer._report._lock:
        trainer._report._closed.set()
    trainer._folder._owner.lock.release()


def copy_of_running(trainer, to):
    """Copy an open trainer's run, as a kill would leave it. The page's thread waits meanwhile."""
    with trainer._report._lock:
        shutil.copytree(trainer.run_dir, to)


def in_a_network_of_its_own(*command, **options):
    """`ray start` listens on the machine's outward address, so it gets a network that has only loopback."""
    if (
        not shutil.which("ip")
        or subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode
    ):
        pytest.skip("mounts and network namespaces are not allowed here")
    env = {key: value for key, value in os.environ.items() if key != "RAY_ADDRESS"} | {"PYTHONPATH": str(STARTUP)}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    wrapped = ["unshare", "--net", "bash", "-c", 'ip link set lo up && exec "$@"', "-", *map(str, command)]
    done = subprocess.run(wrapped, env=env, capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout
