"""How varied the company of each input word is in training."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from sgjax.data.pairs import Pairs

_BLOCK = 100_000  # Examples at a time, to bound the memory.


def word_table(train: Pairs, tests: Sequence[Pairs]) -> pd.DataFrame:
    """A row for each word of the test inputs. Its context is the word before and the word after."""
    words = sorted({word for pairs in (train, *tests) for word in pairs.words})
    index = {word: number for number, word in enumerate(words)}
    seen = _context_counts([train], index)
    tested = _context_counts(tests, index)
    by_word = seen.groupby(seen.index // (len(words) + 1) ** 2)
    shares = seen / by_word.transform("sum")
    word_of = tested.index // (len(words) + 1) ** 2
    table = pd.DataFrame(
        {
            "train_uses": by_word.sum(),
            "train_contexts": by_word.size(),
            "entropy": special.entr(shares).groupby(by_word.keys).sum() / np.log(2) + 0.0,
            "test_uses": tested.groupby(word_of).sum(),
            "new_uses": tested.where(~tested.index.isin(seen.index), 0).groupby(word_of).sum(),
        }
    )
    table = table.dropna(subset="test_uses").fillna(0)
    table = table.astype({name: int for name in table if name != "entropy"})
    table.insert(0, "word", [words[number] for number in table.index])
    table["new_share"] = table.new_uses / table.test_uses
    table["risk"] = (table.new_uses / sum(map(len, tests))).clip(upper=1) * 2.0**-table.entropy
    return table.sort_values(
        ["risk", "test_uses"], ascending=False, kind="stable", ignore_index=True
    )


def _context_counts(files: Sequence[Pairs], index: dict[str, int]) -> pd.Series:
    """Counts by one number for (word, word before, word after). An input's edge is a word too."""
    edge, counts = len(index), []
    for pairs in files:
        ids = np.array([index[word] for word in pairs.words], np.int64)
        starts = np.append(0, pairs.source.lengths[pairs.source.lengths > 0].cumsum())
        for first in range(0, max(1, len(starts) - 1), _BLOCK):
            bounds = starts[first : first + _BLOCK + 1]
            word = ids[pairs.source.tokens[bounds[0] : bounds[-1]]]
            before, after = np.roll(word, 1), np.roll(word, -1)
            before[bounds[:-1] - bounds[0]] = after[bounds[1:] - bounds[0] - 1] = edge
            counts.append(
                pd.Series((word * (edge + 1) + before) * (edge + 1) + after).value_counts()
            )
    return pd.concat(counts).groupby(level=0).sum()
