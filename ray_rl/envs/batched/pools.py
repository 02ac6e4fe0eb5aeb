"""EnvPool's and PufferLib's simulators, which are in NumPy and have ways of their own."""

from typing import Any

from gymnasium.vector import AutoresetMode

from ray_rl.envs.batched.base import Simulator, Step, has, refusal


class EnvPool(Simulator):
    """Its seed is fixed when it is made, and its `observation_space` is one env's."""

    def __init__(self, env: Any) -> None:
        config = env.config
        if env.is_async:
            raise refusal(env, "answers for only some of its envs at a time. Make it without batch_size.")
        if config["max_num_players"] > 1:
            raise refusal(env, "has several players in each env, and only EnvPool's tasks for one can be trained.")
        if not has(env, "observation_space", "action_space"):
            raise refusal(env, "has no Gymnasium spaces. Make it with env_type='gymnasium'.")
        super().__init__(env, config["num_envs"], env.observation_space, env.action_space, AutoresetMode.NEXT_STEP)
        if config["max_episode_steps"] < 2**31 - 1:  # which stands for no limit
            self.max_episode_steps = config["max_episode_steps"]

    @staticmethod
    def fits(env: Any) -> bool:
        return has(env, "all_env_ids", "is_async", "config")

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Any]:
        return self.env.reset(options=options)

    def step(self, actions: Any) -> Step:
        return self.env.step(actions)

    def _frame(self, index: int) -> Any:
        return self.env.render(env_ids=index)[0]


class Puffer(Simulator):
    """Each agent is an env. Native ones reset within a step, and those that emulate a Gymnasium env on the next.

    Its infos are a list of logs, which do not say whose they are.
    """

    def __init__(self, env: Any) -> None:
        if getattr(env, "agents_per_batch", env.num_agents) != env.num_agents:
            raise refusal(env, "answers for only some of its envs at a time. Make it without batch_size.")
        if env.emulated and env.driver_env.num_agents > 1:
            raise refusal(env, "emulates a PettingZoo env, whose agents may end apart. Give that env itself.")
        mode = AutoresetMode.NEXT_STEP if env.emulated else AutoresetMode.SAME_STEP
        super().__init__(env, env.num_agents, env.single_observation_space, env.single_action_space, mode)

    @staticmethod
    def fits(env: Any) -> bool:
        return has(env, "agent_ids", "emulated", "driver_env", "single_observation_space")

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Any]:
        if options:
            raise ValueError("PufferLib's reset takes no options")
        obs, logs = self.env.reset() if seed is None else self.env.reset(seed=seed % 2**31)
        return obs, self._info(logs)

    def step(self, actions: Any) -> Step:
        obs, reward, terminated, truncated, logs = self.env.step(actions)
        return obs, reward, terminated, truncated, self._info(logs)

    def _info(self, logs: Any) -> dict[str, Any]:
        """A native env's logs are of its whole batch. An emulated one's are of single envs, so they are left out."""
        info: dict[str, Any] = {}
        if not self.env.emulated:
            for log in logs:
                info |= log
        return info

    def _frame(self, index: int) -> Any:
        """Only its first env can be drawn, and only if that is stepped in this process."""
        if index or hasattr(self.env, "processes"):
            return None
        return self.env.driver_env.render()
