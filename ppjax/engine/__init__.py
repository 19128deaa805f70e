"""The compiled loop, its tiles and its derivatives. Pure, and knows no particular problem."""
