"""How steps reach the learner: a source, a store and a schedule."""
