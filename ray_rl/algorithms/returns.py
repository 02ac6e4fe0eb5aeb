"""Returns and advantages, as pure functions. Every array is `[T, lanes]`."""

import numpy as np

from ray_rl.core.fragment import Steps

Array = np.ndarray
_LARGEST_LOG_RATIO = 20.0


def discounted_sum(x: Array, discount: Array) -> Array:
    """`y[t] = x[t] + discount[t] * y[t + 1]`, with nothing beyond the last step."""
    y = np.array(x, np.float64)
    for t in range(len(y) - 2, -1, -1):
        y[t] += discount[t] * y[t + 1]
    return y


def advantages(reward: Array, value: Array, next_value: Array, ends: Array, *, gamma: float, lam: float) -> Array:
    """Generalised advantage estimates (Schulman et al. 2016): `A[t] = δ[t] + γλ A[t + 1]`.

    `next_value` is the value of each step's true successor, already 0 after a termination. So `ends` only stops the
    trace.
    """
    td_error = reward + gamma * next_value - value
    return discounted_sum(td_error, gamma * lam * ~ends).astype(np.float32)


def vtrace(
    reward: Array,
    value: Array,
    next_value: Array,
    ends: Array,
    ratio: Array,
    *,
    gamma: float,
    lam: float,
    clip: float = 1,
) -> tuple[Array, Array]:
    """Advantages and V-trace targets (Espeholt et al. 2018), where `ratio` is the learner's probability of each action
    over the runner's: `v[t] - V[t] = min(ratio, clip) δ[t] + γλ min(ratio, 1) (v[t + 1] - V[t + 1])`.

    The advantage, `δ[t] + γλ (v[t + 1] - V[t + 1])`, has no ratio of its own, since the policy's loss supplies one.
    With every ratio 1 it is the generalised advantage.
    """
    td_error = reward + gamma * next_value - value
    trace = gamma * lam * ~ends
    correction = discounted_sum(np.minimum(ratio, clip) * td_error, trace * np.minimum(ratio, 1.0))
    later = np.concatenate([correction[1:], np.zeros_like(correction[:1])])
    advantage = td_error + trace * later
    target = value + correction
    return advantage.astype(np.float32), target.astype(np.float32)


def generalised_targets(steps: Steps, gamma: float, lam: float) -> tuple[Array, Array]:
    """A fragment's generalised advantages, and the targets of its values."""
    ends = steps["terminated"] | steps["truncated"]
    advantage = advantages(steps["reward"], steps["value"], steps["next_value"], ends, gamma=gamma, lam=lam)
    return advantage, advantage + steps["value"]


def importance_ratios(steps: Steps) -> Array:
    """The learner's probability of each of a fragment's actions, over the runner's."""
    return np.exp(np.minimum(steps["current_logp"] - steps["logp"], _LARGEST_LOG_RATIO))


def vtrace_targets(steps: Steps, ratio: Array, gamma: float, lam: float, clip: float) -> tuple[Array, Array]:
    """`vtrace` for a fragment, whose values are those that the learner's weights give."""
    ends = steps["terminated"] | steps["truncated"]
    return vtrace(steps["reward"], steps["value"], steps["next_value"], ends, ratio, gamma=gamma, lam=lam, clip=clip)


def n_step_returns(
    reward: Array, terminated: Array, truncated: Array, *, n: int | Array, gamma: float
) -> tuple[Array, Array, Array]:
    """The discounted sum of up to `n` rewards, the factor on the value that follows them, and how many there were.

    A sum stops at the end of its episode, and at the end of the array. `n` may be given for each lane.
    """
    ends = terminated | truncated
    total = reward.astype(np.float32)
    span = np.ones(reward.shape, np.int64)
    going = ~ends
    dead = terminated.copy()
    for k in range(1, min(np.max(n), len(reward))):
        on = going[:-k] & (k < n)
        total[:-k] += on * gamma**k * reward[k:]
        span[:-k] += on
        dead[:-k] |= on & terminated[k:]
        going[:-k] &= ~ends[k:]
    discount = gamma**span * ~dead
    return total, discount.astype(np.float32), span
