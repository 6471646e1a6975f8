"""The command-line launchers of sgjax. Run one with `python -m launch.<name> --help`."""
