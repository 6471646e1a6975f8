"""What a run is asked to be: settings, their values, the grid of runs, and users' code."""
