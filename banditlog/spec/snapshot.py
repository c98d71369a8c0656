from typing import NamedTuple
from banditlog.events import Array
from banditlog.spec.lineup import Lineup
class Snapshot(NamedTuple):
    lineup: Lineup | None
    clock: Array
    arms: Array
    window: Array
