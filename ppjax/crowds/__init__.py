"""All the agents of one replicate: who moves in a round, what they hear, and whom the learner samples."""
