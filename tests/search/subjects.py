from ray_rl.rllib.settings.experiments import Experiment
from ray_rl.search.subject import Subject
from ray_rl.search.written import Written


def subject_of(changes=None, **settings):
    """`settings` are the file's, and `changes` the command line's."""
    return Subject(Written(Experiment({"env": "CartPole-v1"} | settings), changes or {}))


def names(subject):
    return {dimension.name for dimension in subject.dimensions}
