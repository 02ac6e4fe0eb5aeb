"""Every feature, timed through the interface that users call, at a usual size and at ten times it."""
