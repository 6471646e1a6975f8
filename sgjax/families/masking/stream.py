"""The random draws behind the test banks, whose digest is in every run's id.

NumPy promises the raw output of PCG64, but may change what a Generator makes of it. These are the
draws that its Generator makes in version 2.
"""

import numpy as np


class Stream:
    def __init__(self, seed: int) -> None:
        self._source, self._spare = np.random.PCG64(seed), list[int]()

    def permutation(self, count: int) -> np.ndarray:
        order = np.arange(count)
        for place in range(count - 1, 0, -1):
            while (other := self._word() % (1 << place.bit_length())) > place:
                pass
            order[[place, other]] = order[[other, place]]
        return order

    def integers(self, below: int, count: int) -> np.ndarray:
        return np.array([self._below(below) for _ in range(count)], int)

    def distinct(self, below: int, count: int) -> np.ndarray:
        """Floyd's sample, shuffled."""
        chosen: list[int] = []
        for newest in range(below - count, below):
            drawn = self._below(newest + 1)
            chosen.append(newest if drawn in chosen else drawn)
        for place in range(count - 1, 0, -1):
            other = self._below(place + 1)
            chosen[place], chosen[other] = chosen[other], chosen[place]
        return np.array(chosen)

    def _below(self, bound: int) -> int:
        """Lemire's method."""
        while True:
            value, fraction = divmod(self._word() * bound, 2**32)
            if fraction >= 2**32 % bound:
                return value

    def _word(self) -> int:
        if not self._spare:
            self._spare += divmod(int(self._source.random_raw()), 2**32)
        return self._spare.pop()
