"""What holds steps until they are learned from: a queue, a shuffle buffer or a replay."""
