"""Descriptions of networks, priors and likelihoods. They hold no data."""
