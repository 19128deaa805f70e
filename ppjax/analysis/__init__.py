"""Equilibria, metrics, statistics and results."""
