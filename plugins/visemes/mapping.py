"""Convert phones to visemes with a map file, and labels to a `Decoding`."""

from pathlib import Path

import numpy as np

from avflow import Decoding, Features, Labels, node

from ..common.viseme_maps import JEFFERS_MAP_PATH, read_viseme_map


@node
def from_phones(phones: Labels, *, table: Path = JEFFERS_MAP_PATH) -> Labels:
    """Convert phones to visemes, and merge repeated visemes, which have no visible boundary.

    Args:
        phones: Timed phones. Case and stress digits are ignored.
        table: A file with a line `VISEME phone phone ...` for each viseme.
    """
    phone_to_viseme = read_viseme_map(table)
    phone_names = [phone.label.lower().rstrip("012") or "sil" for phone in phones]
    unknown_phones = sorted(set(phone_names) - phone_to_viseme.keys())
    if unknown_phones:
        raise ValueError(f"{table} has no viseme for the phones {', '.join(unknown_phones)}")
    segments = [
        phone._replace(label=phone_to_viseme[name])
        for phone, name in zip(phones, phone_names, strict=True)
    ]
    return Labels(segments, silence=phone_to_viseme.get("sil", "S")).merged()


@node
def as_decoding(labels: Labels, *, rate: float = 100.0) -> Decoding:
    """Wrap reference labels as a decoder's result, with one-hot posteriors.

    Args:
        labels: Timed labels.
        rate: The frame rate of the posteriors, in frames a second.
    """
    names = sorted({segment.label for segment in labels})
    frame_count = max(1, round(labels.end * rate))
    frame_labels = labels.at((np.arange(frame_count) + 0.5) / rate)
    one_hot = (frame_labels[:, None] == np.array(names)).astype(np.float32)
    return Decoding(labels, Features(one_hot, rate, names=tuple(names)))
