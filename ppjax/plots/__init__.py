"""Figures of results and of the risk."""
