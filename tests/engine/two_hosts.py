"""Two of these exchange large arrays and errors, and then signal themselves."""

import signal
import sys

import jax
import numpy as np
import pytest

from sgjax.config.options import split_options
from sgjax.engine import distributed
from sgjax.errors import OutOfMemory, UsageError

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: print("heard SIGTERM"))
    distributed.join(split_options(dict(flag[2:].split("=") for flag in sys.argv[1:]))[0])
    host = jax.process_index()
    large = np.arange(5 * 2**20, dtype=np.float32)  # Several pieces.
    message = {"z": large[: 1 + host * len(large)], "a": [None, np.ones(2, jax.numpy.bfloat16)]}
    first, second = distributed.gather(message)
    assert list(second) == ["z", "a"] and second["a"][1].dtype == jax.numpy.bfloat16
    assert len(first["z"]) == 1 and np.array_equal(second["z"], large)
    with pytest.raises(OutOfMemory, match="on the second"), distributed.together():
        if host:
            raise OutOfMemory("on the second")
        distributed.broadcast(lambda: "never read")
    with pytest.raises(UsageError), distributed.together(), distributed.together():
        raise [OutOfMemory, UsageError][host]("Both fail, and the graver error wins.")
    assert distributed.gather(host) == [0, 1]
    signal.raise_signal(signal.SIGTERM)
