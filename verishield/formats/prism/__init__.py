"""The PRISM language: text, to tokens, to syntax, to a guarded-command program."""
