"""A launcher, which then prints the devices of each training program that XLA compiled."""

import importlib
import sys

import jax

if __name__ == "__main__":
    programs, compile = [], jax.stages.Lowered.compile

    def counted(lowered, *arguments):
        compiled = compile(lowered, *arguments)
        if (text := compiled.as_text()).startswith("HloModule jit_train"):
            assert " all-" not in text and " collective-" not in text
            programs.append(len(jax.tree.leaves(compiled.output_shardings)[0].device_set))
        return compiled

    jax.stages.Lowered.compile = counted
    importlib.import_module(sys.argv[1]).main(sys.argv[2:])
    print("Training programs, by their devices:", programs)
