"""A run's `best` checkpoint.

While the run trains, `keeper` holds the weights that its results support best, with `stretches` for what training's
episodes say. When it ends, `judge` has the candidates play in an `arena`, by `halving`, and confirms the winner.
Under limits on costs they play a `race` instead.
"""
