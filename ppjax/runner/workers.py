"""Worker threads that carry jobs to their end, and stop cleanly when asked."""

import signal
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import jax

from ppjax.core.interrupts import stopping_on
from ppjax.runner.job import Job
from ppjax.storage.records import Ledger


def run_jobs(jobs: Iterable[Job], workers: int, ledger: Ledger, report: Callable[[int], None]) -> None:
    """`jobs` is read only as workers come free. However this ends, the ledger has all the progress."""
    stop, all_started = threading.Event(), threading.Event()
    recorded: dict[Job, float] = {}

    def work(job: Job) -> Job | None:
        """The last jobs take turns, so that they end together and no core waits. Returns one that is to go on."""
        with jax.enable_x64(True):
            while not (job.finished or stop.is_set()):
                since = recorded.setdefault(job, time.monotonic())
                report(job.advance())
                if ledger.wants(since) and not job.finished:
                    ledger.put(job.records(with_state=True))
                    recorded[job] = time.monotonic()
                if all_started.is_set() and len(running) > workers and not job.finished:
                    return job
            record(job)
            return None

    def record(job: Job) -> None:
        if recorded.pop(job, None):
            ledger.put(job.records(with_state=job.keeps_state or not job.finished))

    def wait_until(at_most: int) -> None:
        while len(running) > at_most:
            for future in wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                if job := future.result():
                    running.add(pool.submit(work, job))
                running.remove(future)

    running: set[Future[Job | None]] = set()
    with stopping_on(signal.SIGTERM):  # which a scheduler sends before it pre-empts
        try:
            with ThreadPoolExecutor(workers) as pool:
                try:
                    for job in jobs:
                        running.add(pool.submit(work, job))
                        wait_until(2 * workers)
                    all_started.set()
                    wait_until(0)
                finally:
                    stop.set()
        finally:
            for future in running:  # those that were waiting for their turn
                if not future.exception() and (waiting := future.result()):
                    record(waiting)
            ledger.flush()
