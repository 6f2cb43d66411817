"""Samplers, their warm-up, and the loop that runs them."""
