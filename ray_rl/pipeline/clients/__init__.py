"""The pools of env runners, learners and replay shards, as the driver calls them."""
