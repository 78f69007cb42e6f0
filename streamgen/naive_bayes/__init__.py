"""Naive Bayes classifiers, which model each class by its token counts."""
