"""What a run keeps: its folder (`run_folder`), on disk or behind a URI, and its checkpoints (`checkpoint`)."""
