"""The model file: its format, the saved state of each estimator, and migrations."""
