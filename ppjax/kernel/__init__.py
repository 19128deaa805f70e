"""A small compiler from a jaxpr to one native function, with a copy of the program in each vector lane or GPU thread.

It knows nothing of performative prediction. docs/architecture.md says how it works, and how to add a rule.
"""
