"""Likelihoods, a file for each family."""
