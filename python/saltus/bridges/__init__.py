"""Saltus inside other frameworks, and their networks inside Saltus. Each module has an extra."""
