"""What networks are built from: dense and convolutional stacks, norms, noise, and tokenizers."""
