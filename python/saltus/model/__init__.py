"""Descriptions of models and data, and their lowering to the flat arrays that kernels read."""
