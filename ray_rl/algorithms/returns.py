"""Returns and advantages, as pure functions of what is written in the batch. Every array is `[T, lanes]`."""

import numpy as np


def discounted_sum(x: np.ndarray, discount: np.ndarray) -> np.ndarray:
    """`y[t] = x[t] + discount[t] * y[t + 1]`, with nothing beyond the last step."""
    y = np.array(x, np.float64)
    for t in range(len(y) - 2, -1, -1):
        y[t] += discount[t] * y[t + 1]
    return y


def advantages(
    reward: np.ndarray, value: np.ndarray, next_value: np.ndarray, ends: np.ndarray, *, gamma: float, lam: float
) -> np.ndarray:
    """Generalised advantage estimates (Schulman et al. 2016): `A[t] = δ[t] + γλ A[t + 1]`.

    `next_value` is the value of each step's true successor, already 0 after a termination. So `ends` only stops the
    trace.
    """
    td_error = reward + gamma * next_value - value
    return discounted_sum(td_error, gamma * lam * ~ends).astype(np.float32)
