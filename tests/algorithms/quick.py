"""Ways to make a test that trains take no longer than it needs to."""


def untraced(framework):
    """Settings under which TensorFlow runs its updates eagerly. Tracing one costs as much as dozens of eager steps.

    They are for a test of a few updates, whose features another test traces.
    """
    return {"framework": framework, "compile_updates": framework != "tf"}


def reaches(run, score, iterations=40):
    """Train until an evaluation has this score, and say whether one did."""
    for _ in range(iterations):
        run.train()
        if run.evaluate()["env_runners"]["episode_return_mean"] >= score:
            return True
    return False
