"""Where a run's settings come from, and where a run or a policy starts when that is something stored.

`settings_file` finds the experiments in a file, and `reading` makes an algorithm's settings of a mapping.
`settings.resolve` lays new settings over stored ones, for a resume, a restore, evaluation, fine-tuning and
`load_policy` alike, and `trust` is its check of what the stored ones may ask for. `start` and `policies` find what to
give it.
"""
