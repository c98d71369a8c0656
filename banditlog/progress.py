"""How a long call reports on its way."""

from collections.abc import Callable

Progress = Callable[[int, int], None]  # the work done, and the work in all
