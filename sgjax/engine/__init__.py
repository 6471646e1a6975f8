"""Grid, cohorts, compiled training and the store. Knows no task and no model."""
