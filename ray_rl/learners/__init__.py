"""The worker that turns data into new weights. `LearnerWorker` holds a `PolicyLearner` for each policy, which makes
batches from fresh fragments (`on_policy`) or takes them from replay (`replay`).
"""
