"""Files: the container, and what Saltus keeps in it. docs/format.md describes them."""
