"""The kinds of event as conditions in SQL."""

from banditlog.events import Kind

IS_DECISION = f"kind <= {Kind.OVERRIDE:d}"
# SQLite uses the index rewards_by_step only for a query that repeats its condition, which is this.
IS_NO_DECISION = f"kind > {Kind.OVERRIDE:d}"

# A pull's step is its seq and a change of the lineup or the clock has none, so it is not stored.
STEPLESS = (int(Kind.PULL), int(Kind.CHANGE), int(Kind.CLOCK))
