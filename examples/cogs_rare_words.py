"""Cuts a development split from COGS's training file, to choose a recipe without its test set.

Each of some words keeps one training example, and its other uses are held out.

python examples/cogs_rare_words.py cogs/train.tsv
"""

import sys
from pathlib import Path

import sgjax

WORDS_OF_A_KIND = 20

if __name__ == "__main__":
    pairs = sgjax.read_pairs(sys.argv[1]).sample(frac=1, random_state=0)
    meanings, words = (
        pairs[side].map(lambda text: set(text.split())) for side in ("target", "source")
    )
    uses = meanings.map(sorted).explode().value_counts().sort_index()
    verbs = set(pairs.target.str.findall(r"(\w+) \. (?:agent|theme)").explode())
    is_verb = uses.index.isin(verbs)
    rare = set()
    for kind in (uses[is_verb], uses[~is_verb]):
        rare |= set(kind[kind >= 20].nsmallest(WORDS_OF_A_KIND).index)
    found = meanings.map(rare.intersection)
    word = found[found.map(len) == 1].map(min)
    trained = (found.map(len) == 0) | pairs.index.isin(word.drop_duplicates().index)
    readable = words.map(set().union(*words[trained]).issuperset)
    Path("rare_words").mkdir(exist_ok=True)
    pairs[trained].to_csv("rare_words/train.csv", index=False)
    held_out = pairs[~trained & readable & pairs.index.isin(word.index)]
    kinds = word[held_out.index].isin(verbs).map({True: "verb", False: "noun"})
    held_out.assign(kind=kinds).to_csv("rare_words/ood_dev.csv", index=False)
