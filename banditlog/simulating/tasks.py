"""Simulation cut into tasks that any thread or remote worker can do, and the pieces of runs that they give."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from copy import deepcopy
from itertools import islice
from threading import Event

import attrs
import numpy as np

from banditlog.engine.simulation import Simulation
from banditlog.errors import FormulaError
from banditlog.events import Array
from banditlog.simulating.workers import Workers
from banditlog.spec.run import RunSpec
from banditlog.store.chain import BLOCK, Chain, Seal, origin, seal_of, spec_digest
from banditlog.store.connection import Row
from banditlog.store.runs import Run

WORK = 1 << 22  # in one task, as events times arms: some hundredths of a second
COMMIT = 16 * BLOCK  # events in a piece that carries them; a live decision may have to wait for one such commit
MEMORY = 1 << 23  # bytes of state in one task
POLL_SECONDS = 0.25  # between looks at whether any worker is left


@attrs.frozen
class Task:
    """Take runs of one spec from event `start` on by `size` events, but not beyond `stop`."""

    runs: Sequence[int]
    simulation: Simulation
    digests: Sequence[bytes]
    start: int
    size: int
    stop: int
    with_events: bool


@attrs.frozen(eq=False)
class Piece:
    """The same stretch of several runs. `results` are rows of that table, once the runs are finished."""

    runs: Sequence[int]
    start: int
    stop: int
    pulls: int = 0
    digests: Sequence[bytes] = ()
    events: Array | None = None
    seals: Sequence[Sequence[Seal]] = ()
    results: Sequence[Row] = ()
    failure: str | None = None


def plan(spec: RunSpec, runs: Sequence[Run], with_events: bool, stop: int | None = None) -> Iterator[Task]:
    """The first task of each long run, or one task for many short ones."""
    stop = spec.events if stop is None else stop
    size = max(BLOCK, min(WORK // (len(spec.arms) + 5), COMMIT if with_events else WORK) // BLOCK * BLOCK)
    sample = Simulation(spec, [0])
    with suppress(FormulaError):  # the task will report it
        sample.advance(1)  # compiles here, since Ctrl-C cannot stop a worker thread that compiles
    group = max(1, min(size // max(stop, 64), MEMORY // sample.bytes_per_run))
    digest = spec_digest(spec.text)
    for first in range(0, len(runs), group):
        repetitions = [run.repetition for run in runs[first : first + group]]
        numbers, origins = (
            [run.run for run in runs[first : first + group]],
            [origin(digest, each) for each in repetitions],
        )
        yield Task(numbers, Simulation(spec, repetitions), origins, 0, size, stop, with_events)


def advance(task: Task, cancelled: Event | None = None) -> tuple[Piece, Task | None]:
    """Do a task, without changing it, and return the one that goes on from there."""
    simulation, digests = deepcopy(task.simulation), list(task.digests)
    stop = min(task.start + task.size, task.stop)
    stride = BLOCK if task.with_events else BLOCK * max(1, 8 // len(digests))  # few enough to stay in the cache
    parts, seals = [], [list[Seal]() for _ in digests] if task.with_events else []
    for start in range(task.start, stop, stride):
        try:
            events = simulation.advance(min(stride, stop - start), cancelled)
        except FormulaError as error:
            return Piece(task.runs, task.start, task.start, failure=str(error)), None
        for at in range(0, events.shape[1], BLOCK):
            blocks = events[:, at : at + BLOCK]
            digests = [Chain(digest).extend(block) for digest, block in zip(digests, blocks, strict=True)]
        if task.with_events:
            parts.append(events)
            for index, digest in enumerate(digests if events.shape[1] == BLOCK else ()):
                seals[index].append(seal_of(start + BLOCK, simulation.step, digest, simulation.snapshot(index)))
    results = _results(task.runs, simulation) if simulation.finished else ()
    piece = Piece(
        task.runs, task.start, stop, simulation.step, digests, np.hstack(parts) if parts else None, seals, results
    )
    return piece, attrs.evolve(task, simulation=simulation, digests=digests, start=stop) if stop < task.stop else None


def _results(runs: Sequence[int], simulation: Simulation) -> list[Row]:
    curves, tallies = simulation.outside.curves, simulation.tallies()
    last = curves[:, -1]
    figures = (last["reward"] / simulation.step, last["regret"], last["best"] / simulation.step)
    blobs = (np.frombuffer(table, f"V{table.nbytes // len(runs)}") for table in (curves, tallies))
    return list(zip(runs, *(column.tolist() for column in (*figures, *blobs)), strict=True))


def pieces(tasks: Iterable[Task], workers: Workers) -> Iterator[Piece]:
    """Do the tasks and all that follow from them, a few ahead of the reader. Each run's pieces come in order.

    Of those that are ready, the earliest run's comes first, because SQLite appends faster than it inserts.
    """
    waiting = iter(tasks)
    pending: list[Future[tuple[Piece, Task | None]]] = []
    while True:
        room = max(0, 2 * workers.threads() - len(pending))
        pending += (workers.submit(advance, task) for task in islice(waiting, room))
        if not pending:
            return
        ready = wait(pending, POLL_SECONDS, FIRST_COMPLETED).done
        if not ready:
            continue
        place = min(map(pending.index, ready))
        piece, rest = pending.pop(place).result()
        if rest:
            pending.insert(place, workers.submit(advance, rest))
        yield piece
