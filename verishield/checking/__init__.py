"""Accepts or rejects certificates. It shares data with synthesis, and no arithmetic, and never imports it.

So it reads the fields of a model and of a claim, and works out for itself whatever follows from them.
"""
