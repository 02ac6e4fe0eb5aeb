"""Everything that translates RLlib's settings into ray_rl's. Nothing past this border knows of them.

`sources.translate_config` takes a config of any form. RLlib's `objects` and `experiments` become mappings, and
`translation` goes through a mapping's keys, by the tables in `aliases` and `unsupported`. The settings that take more
than a new name have a file each: `exploration`, `models` and `connectors`. `learning` has those whose names are
ray_rl's too, but which RLlib reads in another way.
"""
