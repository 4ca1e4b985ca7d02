"""Text as a vector, by hashing: the same on every machine, with no model to download."""

import math
import zlib
from collections import Counter

import numpy as np

from relforge.database.profile import words

DIMENSIONS = 1024
_FILLER = {"a", "an", "and", "by", "for", "in", "is", "it", "of", "on", "or", "the", "to", "was", "will", "with"}


def embed(text: str) -> np.ndarray:
    """A unit vector of the words, split at snake_case and camelCase. Their trigrams bring `order` near `orders`."""
    vector = np.zeros(DIMENSIONS, dtype=np.float32)
    counts = Counter(word for word in words(text) if word not in _FILLER) or Counter([""])
    for word, count in counts.items():
        marked = f"<{word}>"
        pieces = [marked, *(marked[i : i + 3] for i in range(len(word)))]
        for piece in pieces:
            code = zlib.crc32(piece.encode())
            sign = 1 if code >> 31 else -1
            vector[code % DIMENSIONS] += sign * (1 + math.log(count)) / math.sqrt(len(pieces))
    return vector / (np.linalg.norm(vector) or 1)
