"""How agents move, one round at a time."""
