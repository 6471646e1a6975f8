"""Cuts a development split from COGS's training file, to choose a recipe without its test set.

Each of some words keeps one training example, and its other uses are held out. Where the file
has the word on its own, as a primitive, that is the one.

python examples/cogs_rare_words.py cogs/train.tsv
"""

import sys
from pathlib import Path

import sgjax

WORDS_OF_A_KIND = 15
FEWEST_USES = 20

if __name__ == "__main__":
    pairs = sgjax.read_pairs(sys.argv[1]).sample(frac=1, random_state=0)
    pairs = pairs.sort_values("source", key=lambda text: text.str.contains(" "), kind="stable")
    words, meanings = (pairs[side].str.split().map(set) for side in ("source", "target"))
    uses = meanings.map(sorted).explode().value_counts().sort_index()
    verbs = pairs.target.str.findall(r"(\w+) \. (?:agent|theme)").explode()
    kinds = uses.index.to_series().isin(verbs).map({True: "verb", False: "noun"})
    kinds[kinds.index.isin(pairs.source)] = "primitive"
    rare = set(
        uses[uses >= FEWEST_USES].groupby(kinds).nsmallest(WORDS_OF_A_KIND).droplevel(0).index
    )
    found = meanings.map(rare.intersection)
    word = found[found.map(len) == 1].map(min)
    trained = (found.map(len) == 0) | pairs.index.isin(word.drop_duplicates().index)
    readable = words.map(set().union(*words[trained]).issuperset)
    Path("rare_words").mkdir(exist_ok=True)
    pairs[trained].to_csv("rare_words/train.csv", index=False)
    held_out = pairs[~trained & readable & pairs.index.isin(word.index)]
    held_out.assign(kind=word.map(kinds)).to_csv("rare_words/ood_dev.csv", index=False)
