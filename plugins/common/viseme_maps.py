"""Read phone-to-viseme maps."""

from pathlib import Path

from avflow import read_text

JEFFERS_MAP_PATH = Path(__file__).with_name("jeffers.txt")


def read_viseme_map(path: Path) -> dict[str, str]:
    """Map each lowercase phone to its viseme, from a file with lines of `VISEME phone phone`.

    Raises:
        ValueError: If a phone is listed under two visemes.
    """
    phone_to_viseme: dict[str, str] = {}
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        fields = line.partition("#")[0].replace(":", " ").replace(",", " ").split()
        for phone in fields[1:]:
            viseme = phone_to_viseme.setdefault(phone.lower(), fields[0])
            if viseme != fields[0]:
                raise ValueError(
                    f"{path}:{line_number}: phone '{phone}' already belongs to viseme '{viseme}'"
                )
    return phone_to_viseme
