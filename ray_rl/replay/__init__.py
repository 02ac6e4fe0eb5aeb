"""The worker that stores steps and draws batches from them. A `ReplayShard` holds a `ReplayBuffer` for each policy."""
