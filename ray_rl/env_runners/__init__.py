"""The worker that steps envs with policies.

`EnvRunner` is what the driver calls. `assembly` sets its parts up from an `EnvRunnerSpec`. Its `Collector` samples
fragments for training, and its `Evaluator` plays episodes, both through a sampler for one agent or for several.
"""
