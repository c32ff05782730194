"""Running a kernel on all cores. Machine code releases the interpreter's lock, so threads suffice."""

import os
import threading
from collections.abc import Callable, Sequence

from verishield.resources.deadline import Deadline


def cores() -> int:
    """How many this process may use."""
    return os.process_cpu_count() or 1


def in_parts(
    workers: Sequence[Callable[[int, int], int]], count: int, size: int, deadline: Deadline, what: str
) -> list[int]:
    """Share `range(count)` out in parts of `size`, with a thread for each worker, and give each part's result.

    The time limit and Ctrl-C take effect between parts.
    """
    firsts, stop = range(0, count, max(size, 1)), threading.Event()
    results, parts, errors = [0] * len(firsts), enumerate(firsts), list[BaseException]()

    def work(worker: Callable[[int, int], int]) -> None:
        try:
            for number, first in parts:
                if stop.is_set():
                    return
                deadline.check(what)
                results[number] = worker(first, min(first + firsts.step, count))
        except BaseException as error:
            errors.append(error)
            stop.set()

    workers[0](0, 0)  # so that only one thread compiles
    threads = [threading.Thread(target=work, args=[worker]) for worker in workers[1 : len(firsts)]]
    for thread in threads:
        thread.start()
    work(workers[0])
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return results
