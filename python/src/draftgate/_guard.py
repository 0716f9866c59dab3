"""Refuses to let two threads, or a forked child, use an object that belongs to one caller."""

import os
import threading


class Guard:
    """Threads may take turns, but none may enter while another is inside.

    It is no lock, because an exception can land between any two lines and would leave a lock held for ever.
    Here the thread that was interrupted can always enter again.
    """

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._process = os.getpid()
        # Holds the id of the thread that is inside. It is a dict because setdefault tests and sets in one step.
        self.turn: dict[str, int] = {}

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that made the object."""
        return os.getpid() != self._process

    def enter(self) -> None:
        if self.is_inherited:
            raise RuntimeError(
                f"this {self._subject} belongs to process {self._process}, and this is a fork of it: "
                f"make a new {self._subject} after the fork"
            )
        thread = threading.get_ident()
        if self.turn.setdefault("thread", thread) != thread:
            raise RuntimeError(
                f"another thread is using this {self._subject}: give each thread its own, or hold a lock around calls"
            )

    def leave(self) -> None:
        if self.turn.get("thread") == threading.get_ident():
            self.turn = {}

    def __enter__(self) -> None:
        self.enter()

    def __exit__(self, *_: object) -> None:
        self.leave()
