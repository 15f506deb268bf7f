"""Cluster face embeddings online, to identify people across shots and chunks."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Two embeddings of one person in one video have at least this cosine similarity.
MIN_SIMILARITY = 0.7
SAME_POSITION_BONUS = 0.25


class Gallery:
    """Assigns each person an index, from 0, in order of first appearance."""

    def __init__(self) -> None:
        self.embeddings: list[list[NDArray[Any]]] = []
        """The embeddings that were assigned to each person."""

    def assign_index(
        self, embedding: NDArray[Any], excluded: Sequence[int] = (), nearby: Sequence[int] = ()
    ) -> int:
        """Return the index of the most similar person, or of a new one, and store `embedding`.

        Args:
            embedding: A unit vector, such as `Face.look`.
            excluded: People who are visible at the same time, and so cannot be this one.
            nearby: People who were just visible at the same position.
        """
        max_similarities = [
            max(embedding @ stored for stored in person) for person in self.embeddings
        ]
        # The last entry stands for a new person.
        similarities = np.array([*max_similarities, MIN_SIMILARITY])
        similarities[list(nearby)] += SAME_POSITION_BONUS
        similarities[list(excluded)] = -1
        index = int(similarities.argmax())
        if index == len(self.embeddings):
            self.embeddings.append([])
        self.embeddings[index].append(embedding)
        return index

    def assign_distinct_indices(self, embeddings: Iterable[NDArray[Any]]) -> list[int]:
        """Return an index for each of `embeddings`, which all belong to different people."""
        indices: list[int] = []
        for embedding in embeddings:
            indices.append(self.assign_index(embedding, excluded=indices))
        return indices
