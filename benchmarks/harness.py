"""Side-by-side timing, after a check that both sides give the same answer."""

import time
import tracemalloc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Call = Callable[[], Any]
TURNS = 3
WRAPPER = 1 / 1.2  # the aim for a call that only wraps a library routine


def timed(call: Call, budget: float = 0.2) -> tuple[float, Any]:
    """The best wall time of as many calls as fit in ``budget`` seconds, and the last result."""
    best, spent = np.inf, 0.0
    while True:
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        best, spent = min(best, seconds), spent + seconds
        if spent >= budget:
            return best, result


def peak_memory(call: Call) -> int:
    """The most bytes held at once by what Python, NumPy and Numba allocate during ``call``."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def same(ours: Any, theirs: Any) -> bool:
    """The default test of agreement."""
    return bool(np.allclose(ours, theirs, rtol=1e-6, atol=1e-8))


@dataclass
class Bench:
    """Collects the rows of one area. With ``quick``, sizes are tiny and only agreement counts."""

    quick: bool = False
    rows: list[dict[str, Any]] = field(default_factory=list)

    def time(self, call: Call, warm: bool = True) -> tuple[float, Any]:
        """Seconds and result. ``warm`` first makes an untimed call, to load compiled code."""
        if warm:
            call()
        return timed(call, 0 if self.quick else 0.3)

    def compare(
        self,
        job: str,
        size: str,
        ours: Call,
        peers: Mapping[str, Call],
        agree: Callable[[Any, Any], Any] = same,
        target: float = 2,
        peer_share: float = 1,
        warm: bool = True,
    ) -> float:
        """Time ``ours`` beside each peer, keep the fastest peer, and return our seconds.

        ``agree(ours, theirs)`` must be true of the results. ``target`` is the speed-up aimed for.
        A slow peer may do only ``peer_share`` of a job made of equal parts; its time is scaled up.
        The sides take turns, so that a busy spell of the machine does not fall on one alone.
        """
        seconds, result = self.time(ours, warm)
        times = {}
        for name, peer in peers.items():
            times[name], theirs = timed(peer, 0)
            if not agree(result, theirs):
                raise AssertionError(f"{job}, {size}: {name} gives another answer")
        for turn in range(0 if self.quick else TURNS):
            for name, peer in peers.items():
                close = times[name] < min(5, 2 * min(times.values()))
                if close or (not turn and times[name] < 20):  # its first call may have compiled
                    times[name] = min(times[name], timed(peer)[0])
            seconds = min(seconds, timed(ours)[0])
        times = {name: best / peer_share for name, best in times.items()}
        fastest = min(times, key=times.__getitem__)
        ratio = times[fastest] / seconds
        about = {"peer": fastest, "peer_seconds": times[fastest], "peer_share": peer_share}
        self._add(job, size, seconds, "s", **about, ratio=ratio, target=target, met=ratio >= target)
        return seconds

    def measure(
        self, job: str, size: str, value: float, unit: str, limit: float | None = None
    ) -> None:
        """Note a figure that has no peer, with the most that it should be."""
        self._add(
            job, size, value, unit, limit=limit, met=None if limit is None else value <= limit
        )

    def _add(self, job: str, size: str, value: float, unit: str, **more: Any) -> None:
        self.rows.append({"job": job, "size": size, "value": value, "unit": unit, **more})
        versus = f", {more['ratio']:.3g}× {more['peer']}" if "peer" in more else ""
        missed = "  MISSED" if more["met"] is not None and not more["met"] else ""
        print(f"{job}, {size}: {value:.3g} {unit}{versus}{missed}", flush=True)
