"""The tokenizer, and the table of hashed token counts.

This package knows no probabilities and imports no estimator.
"""
