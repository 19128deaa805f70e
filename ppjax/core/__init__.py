"""Pytree nodes, validation, precision, random streams and subsets."""
