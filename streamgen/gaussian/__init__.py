"""Gaussian discriminant analysis: its sufficient statistics, kernels and numeric input."""
