"""One module for each kind of claim, which joins its solver, checker, codec and follower. See `shields/registry.py`."""
