"""The three array libraries behind one face. A test of torch or JAX skips without it."""

from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pytest


class Library(NamedTuple):
    name: str
    array: Callable
    compiled: Callable = lambda function: function


@contextmanager
def using(name):
    if name == "numpy":
        yield Library(name, np.array)
    elif name == "torch":
        torch = pytest.importorskip("torch")
        yield Library(name, lambda values: torch.from_numpy(np.array(values)))
    else:
        jax = pytest.importorskip("jax")
        with jax.enable_x64(name == "jax"):
            yield Library(name, lambda values: jax.numpy.asarray(np.array(values)), jax.jit)


every_library = pytest.mark.parametrize("name", ["numpy", "torch", "jax"])
