"""Parse times such as `12.5`, `1:30` and `01:02:03,400`."""

TIMESTAMP_PATTERN = r"(?:\d+:){0,2}\d+(?:[.,]\d+)?"


def parse_timestamp(timestamp: str) -> float:
    """Return the seconds in a `timestamp` that matches `TIMESTAMP_PATTERN`."""
    fields = reversed(timestamp.replace(",", ".").split(":"))
    return sum(float(field) * 60**exponent for exponent, field in enumerate(fields))
