"""The networks that an algorithm trains: the actor, with its encoder and heads, and critics."""
