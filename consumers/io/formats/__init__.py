"""A parser for each file and message format."""
