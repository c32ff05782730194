"""Running blocks of episodes here, on a `concurrent.futures` executor, or on a Dask cluster."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

from verishield.errors import InputError

MOST_TASKS = 256
"""Each task carries the model, so a long run has larger tasks rather than more of them."""
CONNECT_SECONDS = 10


@contextmanager
def executor_for(given: Any) -> Iterator[Executor | None]:
    """From an executor, a Dask client, the address of a Dask scheduler, or None for this process."""
    if isinstance(given, str):
        with _client(given) as client, executor_for(client) as executor:
            yield executor
    elif given is None or isinstance(given, Executor):
        yield given
    elif hasattr(given, "get_executor"):
        yield given.get_executor(pure=False)
    else:
        raise InputError(f"expected an executor, a Dask client or a scheduler's address, not {given!r:.60}")


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask: in verishield's folder, run pip install '.[dask]'") from None
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address!r}: {error}") from error


def spread[T](run: Callable[[int], T], blocks: Sequence[int], executor: Executor) -> Iterator[T]:
    """`run` of each block, in order. Each task has its own copy of `run`, so it can be repeated or share a process."""
    import cloudpickle

    try:
        packed = cloudpickle.dumps(run)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(f"on an executor, the agent and the environment must be picklable: {error}") from error
    size = -(-len(blocks) // MOST_TASKS)
    futures = [executor.submit(_task, packed, blocks[at : at + size]) for at in range(0, len(blocks), size)]
    try:
        for future in futures:
            yield from future.result()
    finally:
        for future in futures:
            future.cancel()


def _task(packed: bytes, blocks: Sequence[int]) -> list[Any]:
    return list(map(pickle.loads(packed), blocks))
