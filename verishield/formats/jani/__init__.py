"""JANI, the JSON format of the Quantitative Verification Benchmark Set, as a second front end to a program."""
