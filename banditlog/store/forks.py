"""Forking a process that has logs open.

The parent keeps its connections. The child must close its copies, or SQLite would believe that it holds the parent's
locks. That is safe only between calls of SQLite, so a fork waits for those that other threads are in the middle of.
"""

# These two take locks of their own before a fork. Their hooks must run after ours, and so be registered before it.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol
from weakref import WeakSet

from banditlog.store.waiting import POLL_SECONDS


class Member(Protocol):
    in_sqlite: "threading.RLock"  # never held while waiting for another process

    def after_fork(self, *, paused: bool) -> None: ...


_members: WeakSet[Member] = WeakSet()
_joining = threading.RLock()
_paused: dict[int, ExitStack] = {}  # by the thread that forks
_drafts: set[int] = set()


def join(member: Member) -> None:
    with _joining:
        _members.add(member)


def members() -> list[Member]:
    with _joining:
        return list(_members)


@contextmanager
def parent_only(descriptor: int) -> Iterator[None]:
    """Keep a child, which flushes its copy of each buffer as it exits, from writing to this file."""
    _drafts.add(descriptor)
    try:
        yield
    finally:
        _drafts.discard(descriptor)


def _pause_all() -> None:
    """A thread in one log may need another to finish, so all are let go again whenever one stays busy."""
    while True:
        with ExitStack() as held:
            held.enter_context(_joining)
            for member in list(_members):
                if not member.in_sqlite.acquire(timeout=POLL_SECONDS):
                    break
                held.callback(member.in_sqlite.release)
            else:
                _paused[threading.get_ident()] = held.pop_all()
                return
        with member.in_sqlite:
            pass


def _resume() -> None:
    _paused.pop(threading.get_ident(), ExitStack()).close()


def _resume_in_child() -> None:
    paused = threading.get_ident() in _paused  # not so if Ctrl-C ended the wait
    for member in list(_members):
        member.after_fork(paused=paused)
    for descriptor in _drafts:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), descriptor, inheritable=False)
    _resume()


os.register_at_fork(before=_pause_all, after_in_parent=_resume, after_in_child=_resume_in_child)
