"""The samplers, their warm-ups, and the loop that runs them."""
