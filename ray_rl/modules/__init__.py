"""RLModules, their parts, and the bundle that carries a policy from the learner to whoever acts with it."""
