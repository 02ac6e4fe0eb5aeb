"""Where a run or a policy starts from, when that is something stored.

`settings.resolve` lays new settings over stored ones, for a resume, a restore, evaluation, fine-tuning and
`load_policy` alike, and `trust` is its check of what the stored ones may ask for. `start` and `policies` find what to
give it.
"""
