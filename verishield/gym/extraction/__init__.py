"""The model of an environment that has no table, found by running its own code on snapshots of itself."""
