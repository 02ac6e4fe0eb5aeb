"""All that imitates or translates RLlib: its settings, episodes, metrics logger, connectors, modules and methods."""
