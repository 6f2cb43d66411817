"""The ``saltus`` command."""
