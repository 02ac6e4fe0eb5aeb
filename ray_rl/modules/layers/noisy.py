"""Noisy layers (Fortunato et al. 2018), with factorised Gaussian noise.

A noisy layer is a dense one with a `kernel_sigma` and a `bias_sigma` among its weights. The noise is added to the
weights before a pass, so the network itself knows nothing of it, and without noise it uses the means.
"""

from collections.abc import Mapping

import numpy as np

from ray_rl.backends import Array

_SIGMA = "kernel_sigma"
Noise = dict[str, tuple[Array, Array]]  # by layer: one factor for each input, and one for each output


def with_sigmas(head: dict[str, Array], sigma0: float) -> dict[str, Array]:
    """A head's initial weights, with those of its noise."""
    hidden = {name: layer for name, layer in head.items() if isinstance(layer, dict) and "kernel" in layer}
    layers = {name: with_sigmas(layer, sigma0) for name, layer in hidden.items()}
    sigma = np.full_like(head["kernel"], sigma0 / np.sqrt(len(head["kernel"])))
    return head | layers | {_SIGMA: sigma, "bias_sigma": sigma[0].copy()}


def draw_noise(shapes: Mapping[str, tuple[int, ...]], rng: np.random.Generator) -> Noise:
    """`shapes` are those of the weights, by path."""

    def factors(size: int) -> np.ndarray:
        normal = rng.standard_normal(size, np.float32)
        return np.sign(normal) * np.sqrt(np.abs(normal))

    noise = {}
    for name, shape in shapes.items():
        if name.endswith(f"/{_SIGMA}"):
            inputs, outputs = shape
            noise[name.removesuffix(_SIGMA)] = factors(inputs), factors(outputs)
    return noise


def with_noise(weights: Mapping[str, Array], noise: Noise) -> dict[str, Array]:
    """`w + sigma * noise` for each noisy layer among these weights, which are by path."""
    noisy = dict(weights)
    for layer, (inputs, outputs) in noise.items():
        noisy[f"{layer}kernel"] = weights[f"{layer}kernel"] + weights[layer + _SIGMA] * (inputs[:, None] * outputs)
        noisy[f"{layer}bias"] = weights[f"{layer}bias"] + weights[f"{layer}bias_sigma"] * outputs
    return noisy
