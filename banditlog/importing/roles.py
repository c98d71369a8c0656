"""The roles that the columns of a table can have, and the names under which they are found without an option."""

from collections.abc import Mapping
from typing import NamedTuple


class Roles(NamedTuple):
    names: Mapping[str, tuple[str, ...]]
    needed: tuple[str, str]  # what a row is about, and its reward


# What an export adds for a live run. Other systems use these names too, so they are roles only where all six are found.
LIVE = ("unit", "reward_time", "defaulted", "late_reward", "parts", "override")
# The roles whose cells are names, even if they look like numbers.
NAMING = ("arm", "key", "unit", "part_column")

DECISIONS = Roles(
    {"arm": ("arm", "action"), "reward": ("reward",), "propensity": ("propensity",), "time": ("time", "timestamp")}
    | {role: (role,) for role in ("key", "step", "excluded", "context")},  # those that `export` adds
    needed=("arm", "reward"),
)
# A role has the name of the option that names its column, and `part` and `correct` are options that hold for all rows.
REWARDS = Roles(
    {"key": ("key",), "reward": ("reward",), "part_column": ("part",), "correct_column": ("correct",)},
    needed=("key", "reward"),
)
