"""The leader's end of the agents' streams, and the loop that runs between them."""
