"""The approximate methods."""
