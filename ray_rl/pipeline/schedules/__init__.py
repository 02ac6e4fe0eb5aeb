"""When env runners sample: in turn with the learner, or while it learns."""
