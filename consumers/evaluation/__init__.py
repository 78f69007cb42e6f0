"""Prequential (test-then-train) evaluation: its metrics, baselines and HTML report."""
