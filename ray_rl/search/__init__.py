"""`ray-rl search`: tuning within a time budget, and confirming the winner on new seeds.

`table` has each algorithm's search space, `written` finds a user's own, and `subject` joins either with the settings.
`study` is Optuna's part, and `trials` is Tune's. `schedule` says what runs next within the `budget`, and keeps the
`record` of what `scorer` measures, which a resume reads. `verdict` says what was found, `leaving` writes it down, and
`session` does all in order.
"""
