"""How to step more of a slow env at once, which depends on whether it computes or waits."""

_SLOW_STEP_S = 0.001  # from which the envs are a run's bottleneck
_MOSTLY_WAITING = 0.15  # of a step's time on the CPU, at most. On a busy machine, one that computes gets only a share
_ASYNC_STEP_S = 0.001  # of a core, for each step of an env in another process, with room to spare
_MOST_ADVISED = 64  # envs in a runner


def advice_for_waiting(step_s: float, cpu_s: float) -> str | None:
    """For an env whose step takes this long, and this much of it on the CPU. None unless it mostly waits."""
    envs = min(round(step_s / (cpu_s + _ASYNC_STEP_S)), _MOST_ADVISED)
    if cpu_s > _MOSTLY_WAITING * step_s or envs < 2:
        return None
    return (
        f"An env's step takes {1000 * step_s:,.0f} ms and mostly waits, so set gym_env_vectorize_mode: async, with up "
        f"to {envs} as num_envs_per_env_runner. If it waits for a program on this machine, run no more envs than the "
        "cores can serve."
    )


def advice_for_computing(step_s: float, cpu_s: float) -> str | None:
    if step_s < _SLOW_STEP_S or cpu_s <= _MOSTLY_WAITING * step_s:
        return None
    return "An env's step keeps a core busy, so use one env runner for each core."
