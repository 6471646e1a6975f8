"""Two of these exchange letters that span several pieces, and then signal themselves."""

import signal
import sys

import jax
import numpy as np

from sgjax.config.options import split_options
from sgjax.engine import hosts

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: print("heard SIGTERM"))
    hosts.join(split_options(dict(flag[2:].split("=") for flag in sys.argv[1:]))[0])
    hosts._PIECE_BYTES = 5 * 2**20  # Above gRPC's usual limit.
    large = np.arange(3 * 2**20, dtype=np.float32)
    letter = {"z": large + jax.process_index(), "a": [None, np.ones(2, jax.numpy.bfloat16)]}
    everyones = hosts.collect(letter)
    answer = hosts.decide(lambda: everyones[1])
    assert list(answer) == ["z", "a"] and answer["a"][1].dtype == jax.numpy.bfloat16
    np.testing.assert_array_equal(answer["z"], large + 1)
    signal.raise_signal(signal.SIGTERM)
