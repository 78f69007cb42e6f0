"""Joins feedback that has only an id to its input, and writes both to the labels topic.

    feedback ─► prediction index ─► input topic ─► labels topic ─► deduplication store ─► model

The join is at-least-once. The deduplication store, which is part of the checkpoint, makes learning
exactly-once.
"""
