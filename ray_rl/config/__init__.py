"""Settings: their definitions (`settings`, `training`, `model`, `multiagent`), checking them (`parse`), reading them
from files (`files`) and storing them as JSON (`stored`).
"""
