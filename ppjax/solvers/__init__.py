"""Newton's method, ascent and implicit derivatives. Knows nothing of performative prediction."""
