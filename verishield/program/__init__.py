"""Guarded-command programs, whatever language they were written in: their explicit models, and their formulas."""
