"""How heavy work runs: compiled and cached, on threads, behind a progress bar."""

import operator
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")

LONG = 2e10  # operations that take a fraction of a second
#: The files whose kernels may be called from other files.
SHARED = "_lanes.py", "experience/stepping.py", "features.py", "neighbours/packs.py"
_SHARED_HASH = sha256(b"".join((Path(__file__).parent / name).read_bytes() for name in SHARED))


class _Files(CompileResultCacheImpl):
    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return super().get_filename_base(f"{fullname}-{_SHARED_HASH.hexdigest()[:8]}", abiflags)


class _Cache(FunctionCache):
    """Numba's cache notices edits to a kernel's own file only. This one watches ``SHARED`` too."""

    _impl_class: Any = _Files


def compiled(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """``numba.njit`` that releases the GIL and keeps its machine code on disk.

    A kernel may call those in its own file or in ``SHARED``, and those given as typed arguments.
    """
    if function is None:
        return partial(compiled, **options)
    kernel: Any = numba.njit(function, nogil=True, **options)
    with suppress(RuntimeError):  # neither the installation nor the user's cache folder is writable
        kernel._cache = _Cache(function)
    return kernel


#: For small kernels that allocate nothing: no reference counting, and no call.
inlined = compiled(_nrt=False, forceinline=True, error_model="numpy")


def read_only(array: Any) -> Any:
    """A view, so that writeable and read-only inputs share one compiled kernel."""
    view = array.view()
    view.flags.writeable = False
    return view


def n_threads() -> int:
    """``NUMBA_NUM_THREADS``: all cores by default, and a fair share in a joblib worker."""
    return int(vars(numba.config)["NUMBA_NUM_THREADS"])


@cache
def _helpers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "uom_lib")


if hasattr(os, "register_at_fork"):  # a child process inherits no threads
    os.register_at_fork(after_in_child=_helpers.cache_clear)


def on_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """``work`` applied to each item, in order. An error or Ctrl-C drops the items not yet begun.

    The caller takes part, and waits only for helpers that have begun. So calls can nest, or come
    from several threads, and still share one set of helpers. Callers size their items by the input,
    so that results do not depend on the number of cores.
    """
    jobs = list(items)
    if (workers := min(n_threads(), len(jobs))) < 2:
        return [work(job) for job in jobs]
    waiting, results, errors = iter(list(enumerate(jobs))), {}, {}
    drop_the_rest: Callable[[], Any] = partial(list, waiting)

    def take_turns() -> None:
        for place, job in waiting:
            try:
                results[place] = work(job)
            except BaseException as error:
                errors[place] = error
                drop_the_rest()

    helpers = []
    try:
        with suppress(RuntimeError):  # a pool takes no work once the main thread has ended
            for _ in range(workers - 1):
                helpers.append(_helpers(n_threads() - 1).submit(take_turns))
        take_turns()
    finally:
        drop_the_rest()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    if errors:
        raise errors[min(errors)]
    return [results[place] for place in range(len(jobs))]


def together(*calls: Callable[[], Any]) -> list[Any]:
    """The results of calls that run side by side."""
    return on_threads(operator.call, calls)


def progress(label: str, total: float | None = None, **options: Any) -> tqdm:
    """A bar that appears after two seconds and then clears itself; ``TQDM_DISABLE=1`` hides it."""
    return tqdm(desc=label, total=total, delay=2, leave=False, **options)


def patiently(label: str, operations: float, call: Callable[[], Result]) -> Result:
    """``call``, which is a library routine that cannot be cut into pieces but releases the GIL.

    If its ``operations`` would take a noticeable time, it runs on a thread of its own while this
    one shows a clock. Ctrl-C then returns at once, and the routine ends in the background.
    """
    if operations < LONG:
        return call()
    outcome: Future[Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=work).start()  # not a daemon: BLAS hangs or crashes if Python exits under it
    with progress(label, bar_format="{desc}: {elapsed}", miniters=0) as bar:
        while not wait([outcome], 0.1).done:
            bar.update(0)
    return outcome.result()
