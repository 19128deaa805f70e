"""Tables of agents, read as people save them."""
