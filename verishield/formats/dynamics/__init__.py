"""From a step function in ordinary Python to a `System`."""
