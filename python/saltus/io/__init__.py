"""Saved files and run directories. docs/format.md describes them."""
