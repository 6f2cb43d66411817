"""Kept draws, and what users learn from them."""
