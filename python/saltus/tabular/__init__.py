"""Raw tables: reading files and cells, and turning columns into a network's inputs."""

from typing import Any


def encoder_to_records(encoder: Any) -> Any:
    if encoder is None:
        return None
    from saltus.io.schema import to_records
    from saltus.tabular.encoder import TAGS

    return to_records(encoder, TAGS)


def encoder_from_records(records: Any) -> Any:
    """None for none. A bare posterior does without pandas, which takes a second to import."""
    if records is None:
        return None
    from saltus.io.schema import from_records
    from saltus.tabular.encoder import TAGS

    return from_records(records, TAGS)
