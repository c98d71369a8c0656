"""The kinds of event as conditions in SQL."""

from banditlog.events import Kind

IS_DECISION = f"kind <= {Kind.OVERRIDE:d}"
# SQLite uses the index rewards_by_step only for a query that repeats its condition, which is this.
IS_NO_DECISION = f"kind > {Kind.OVERRIDE:d}"
IS_REWARD = f"{IS_NO_DECISION} AND kind <= {Kind.LATE:d}"

# A pull's step is its seq and a change has none, so neither is stored.
STEPLESS = (int(Kind.PULL), int(Kind.CHANGE))
