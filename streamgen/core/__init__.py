"""The base classes of all estimators, with Bayes' rule, batch input, validation and `Window`."""
