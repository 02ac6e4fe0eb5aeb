"""A checkpoint's policy as an ONNX file that needs nothing of ray_rl."""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from typing import Any

from ray_rl.config.spaces import space_to_json
from ray_rl.core.errors import ConfigError, RayRLError, summary
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.shapes import unchecked
from ray_rl.policy import needs_wrappers, read_policy
from ray_rl.storage.checkpoint import BEST
from ray_rl.storage.choice import Choice
from ray_rl.storage.files import write_atomically, writing_output

OPSET = 18


def export(
    checkpoint: str,
    out: Path,
    settings: Mapping[str, Any],
    *,
    policy_id: str | None,
    trust_code: bool,
    wrapped: bool = False,
    distribution: bool = False,
) -> dict[str, list[str]]:
    """Write the file. Returns a line for each of its inputs, its outputs and any wrappers, by heading."""
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise ConfigError(f"{out} should be a file whose name ends in .onnx.")
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise ConfigError("exporting needs packages that are not installed: pip install onnx onnxscript")
    module_spec, weights, policy_id, choice = read_policy(
        checkpoint, settings, policy_id=policy_id, trust_code=trust_code
    )
    if module_spec.heuristic:
        raise ConfigError(f"the policy {policy_id!r} is a heuristic in Python, which cannot be exported.")
    if keras := [setting for setting, framework in module_spec.native.items() if framework != "torch"]:
        raise ConfigError(f"{keras[0]} is a Keras layer, which cannot be exported. A ray_rl.Tokenizer or core can.")
    if module_spec.unseen_wrappers and not wrapped:
        raise ConfigError(
            f"{needs_wrappers(module_spec)} The file will not include them, so add --wrapped to say that the program "
            "that runs it applies them."
        )

    import torch

    from ray_rl.cli.export.graph import Graph

    graph = Graph(module_spec, weights, with_distribution=distribution)
    output_names = list(graph.outputs(graph.example()))  # finds a wrong shape too, as the export runs without checks
    with unchecked(), _quiet():
        graph = Graph(module_spec, weights, with_distribution=distribution).eval()
        inputs = graph.example()
        batch = torch.export.Dim("batch")
        try:
            program = torch.onnx.export(
                graph,
                (tuple(inputs.values()),),
                input_names=list(inputs),
                output_names=output_names,
                dynamic_shapes=(tuple({0: batch} for _ in inputs),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        except Exception as error:
            cause = summary(error.__cause__ or error).partition("\n")[0]
            raise RayRLError(
                f"torch cannot export this policy. Its code must not depend on values or the batch's size. {cause}"
            ) from error
    assert program
    model = program.model_proto
    if any(value.type.tensor_type.shape.dim[0].dim_value for value in (*model.graph.input, *model.graph.output)):
        raise RayRLError("this policy's code fixes the batch's size, so it cannot be exported for any size.")
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, which would reveal the user's file paths
    model.doc_string = f"The ray_rl policy {policy_id!r}, after {weights.iteration} iterations."
    for key, value in (_facts(module_spec) | _origin(choice, policy_id)).items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    with writing_output(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, model.SerializeToString())
    interface = {
        "inputs": list(map(_described, model.graph.input)),
        "outputs": list(map(_described, model.graph.output)),
    }
    if module_spec.wrappers.names:
        interface["wrappers, which the file does not include"] = module_spec.wrappers.names
    return interface


def _facts(module_spec: ModuleSpec) -> dict[str, Any]:
    """What a program needs to know of the env that the file is for."""
    return {
        "env_wrappers": module_spec.wrappers.names,
        "observation_space": str(module_spec.observation_space),
        "action_space": str(module_spec.action_space),
        "spaces": {
            "observation_space": space_to_json(module_spec.observation_space),
            "action_space": space_to_json(module_spec.action_space),
        },
    }


def _origin(choice: Choice, policy_id: str) -> dict[str, Any]:
    """Folders are given by name, since a whole path would tell of the user's machine."""
    folder = choice.folder.resolve()
    run = folder.parent.parent.name if folder.parent.name == BEST.parent.name else None
    return {"run": run, "checkpoint": folder.name, "iteration": choice.iteration, "policy_id": policy_id}


def _described(value: Any) -> str:
    from onnx.helper import tensor_dtype_to_np_dtype

    tensor = value.type.tensor_type
    shape = ", ".join(dim.dim_param or str(dim.dim_value) for dim in tensor.shape.dim)
    return f"{value.name}: {tensor_dtype_to_np_dtype(tensor.elem_type)} [{shape}]"


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the logs, warnings and progress messages of torch's exporter."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)
