"""A loop's own account of its time, which Zernel's report is held against."""

import json
import os
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter, thread_time

DATA = "data_loading"
COMPUTE = "gpu_compute"
COLLECTIVE = "nccl_collective"
OPTIMIZER = "optimizer_step"
UNKNOWN = "unknown"


class Clock:
    """Runs from the first phase entered to the last one left. The innermost phase wins."""

    def __init__(self):
        self.seconds = dict.fromkeys([DATA, COMPUTE, COLLECTIVE, OPTIMIZER, UNKNOWN], 0.0)
        self.steps = 0
        self.losses = []
        self._open = [UNKNOWN]
        self._last = None

    def _charge(self):
        now = perf_counter()
        if self._last is not None:
            self.seconds[self._open[-1]] += now - self._last
        self._last = now

    @contextmanager
    def __call__(self, phase):
        self._charge()
        self._open.append(phase)
        try:
            yield
        finally:
            self._charge()
            self._open.pop()

    def switch(self, phase):
        """Gives the rest of the innermost `with` block to another phase."""
        self._charge()
        self._open[-1] = phase

    def timed(self, phase, function):
        def wrapper(*args, **kwargs):
            with self(phase):
                return function(*args, **kwargs)

        return wrapper

    @contextmanager
    def compute_unless_asleep(self, otherwise=UNKNOWN):
        """For a forward that also blocks: on the disk, or while the C++ compiler runs."""
        with self(COMPUTE):
            awake, began = _seconds_awake(), perf_counter()
            yield
            asleep = awake - _seconds_awake() + perf_counter() - began
        self.seconds[COMPUTE] -= asleep
        self.seconds[otherwise] += asleep

    def batches(self, loader):
        """Starting the workers is part of loading, except that the first time it is start-up."""
        running = self._last is not None
        batches = self.timed(DATA, iter)(loader) if running else iter(loader)
        while (batch := self.timed(DATA, next)(batches, None)) is not None:
            yield batch

    def save(self):
        account = {"seconds": self.seconds, "steps": self.steps, "losses": self.losses}
        Path(f"own-{os.getpid()}.json").write_text(json.dumps(account))


def _seconds_awake():
    # The file's own running time lags by up to a scheduler tick.
    _, runnable, _ = Path("/proc/thread-self/schedstat").read_text().split()
    return thread_time() + int(runnable) / 1e9
