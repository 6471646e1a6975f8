"""Cuts SCAN by the length of its outputs, as Csordás, Irie and Schmidhuber (2021) do.

python examples/scan_cutoffs.py scan/tasks_train_length.txt scan/tasks_test_length.txt
"""

import sys
from pathlib import Path

import pandas as pd

import sgjax

CUTOFFS = (22, 24, 25, 26, 27, 28, 30, 32, 33, 36, 40)

if __name__ == "__main__":
    pairs = pd.concat(map(sgjax.read_pairs, sys.argv[1:]))
    actions = pairs.target.str.count(" ") + 1
    Path("cutoffs").mkdir(exist_ok=True)
    for cutoff in CUTOFFS:
        pairs[actions <= cutoff].to_csv(f"cutoffs/train_{cutoff}.csv", index=False)
        pairs[actions > cutoff].to_csv(f"cutoffs/test_{cutoff}.csv", index=False)
