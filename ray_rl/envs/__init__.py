"""Finding envs, making them, and stepping several at once."""
