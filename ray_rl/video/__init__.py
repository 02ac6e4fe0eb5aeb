"""From frames to H.264 files, and from the actor that made them to the run folder."""
