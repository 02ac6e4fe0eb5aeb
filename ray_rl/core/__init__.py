"""What every other package may use: errors, array trees, seeds, timers, an actor's heartbeat, and the typed data that
goes round the training loop (`Fragment`, `Batch`, `Weights`, `Result`).
"""
