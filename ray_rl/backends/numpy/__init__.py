"""The NumPy backend, which only acts."""
