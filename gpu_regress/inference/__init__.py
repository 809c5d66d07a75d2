"""Covariances, tests and intervals, written against either array namespace."""
