"""The command-line launchers of sgjax. Run one with `python -m launch.<name> --help`."""

import signal
import sys

# Python drops a KeyboardInterrupt that falls into some of the callbacks that JAX's import runs.
if sys.argv[:1] == ["-m"] and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
