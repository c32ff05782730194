"""The parameters of a function."""

import inspect
from annotationlib import Format
from functools import partial

signature = partial(inspect.signature, annotation_format=Format.STRING)
"""It leaves annotations unevaluated. They may name what only a type checker sees, or what is imported lazily."""
