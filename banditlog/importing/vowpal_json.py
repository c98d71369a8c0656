"""Vowpal Wabbit's JSON: dsjson, and plain JSON, which has its features and `_multi` at the top."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from banditlog.errors import brief
from banditlog.importing import json_records, vowpal
from banditlog.importing.roles import Roles
from banditlog.importing.rows import Record, Rows, gathered
from banditlog.importing.source import Source

NO_CHOICE = "_labelIndex (from 0), or else _label_Action and the first of a, must name one chosen action"


class Label(NamedTuple):
    """`position` is that of the chosen candidate in `_multi`, from 0. `action` is its id, from 1."""

    position: int | None = None
    action: int | None = None
    cost: float | None = None
    probability: float | None = None

    @property
    def is_observed(self) -> bool:
        return self.cost is not None or self.probability is not None


def read(source: Source, roles: Roles) -> Iterator[Rows]:
    return gathered(source, _records(source))


def _records(source: Source) -> Iterator[tuple[int, Record]]:
    for line, event in json_records.objects(source, _event_lines(source)):
        try:
            found = _decision(event)
        except (ValueError, OverflowError, RecursionError) as error:
            source.refuse(line, str(error))
        if isinstance(found, str):
            source.account[found] += 1
        else:
            yield line, found


def _event_lines(source: Source) -> Iterator[tuple[int, str]]:
    for line, text in source.numbered():
        if text.lstrip()[:1] in ("{", ""):
            yield line, text
        else:
            source.account["not an event"] += 1


def _decision(event: dict[str, Any]) -> Record | str:
    """The decision in an event, or what the account calls an event that has none."""
    if "_outcomes" in event:
        raise ValueError("_outcomes marks a decision with several slots, which cannot be imported")
    if event.get("_skipLearn") is True:
        return "never shown (_skipLearn)"
    if "RewardValue" in event and "c" not in event and "a" not in event:
        return "dangling reward"
    is_plain = not isinstance(event.get("a"), list) and ("_multi" in event or "c" not in event)
    if is_plain:
        event = _as_dsjson(event)
    shared, ranked = _member(event, "c", dict) or {}, _member(event, "a", list) or []
    if "_slots" in shared:
        raise ValueError("_slots marks a decision with several slots, which cannot be imported")
    if not all(type(each) is int for each in ranked):
        raise ValueError("a must be a list of whole numbers")
    described = _member(shared, "_multi", list) or []
    label, names = _label(event, shared, described), _candidates(described, ranked)
    if is_plain and not names and label.action:  # as in the text format vw, which lists no candidates
        return _record(event, label, str(label.action), offered=None)
    if not names or event.get("a") == []:
        return "without actions"
    if label == Label() and not ranked:
        return "without a chosen action"
    chosen = _chosen(label, ranked)
    if chosen not in names:
        raise ValueError(f"action {brief(chosen)} is not among the {len(names)} candidate(s)")
    return _record(event, label, names[chosen], offered=list(names.values()))


def _as_dsjson(event: dict[str, Any]) -> dict[str, Any]:
    labels = {key: value for key, value in event.items() if key.startswith("_label")}
    return labels | {"c": {key: value for key, value in event.items() if key not in labels}}


def _record(event: dict[str, Any], label: Label, arm: str, offered: list[str] | None) -> Record:
    probability = label.probability
    if probability is None and event.get("a"):
        probability = next(iter(_member(event, "p", list) or ()), None)
    shared = event.get("c") or {}
    context = dict(_flat("", {key: value for key, value in shared.items() if key != "_multi"}))
    if dropped := _member(event, "pdrop", int, float):
        if not 0 < dropped < 1:
            raise ValueError(f"pdrop must be at least 0 and below 1, not {brief(dropped)}")
        context["_weight"] = 1 / (1 - dropped)
    return {
        "arm": arm,
        "reward": None if label.cost is None else -label.cost,
        "propensity": probability,
        "time": event.get("Timestamp"),
        "key": event.get("EventId"),
        "_offered": offered,
        "context": context or None,
    }


def _label(event: dict[str, Any], shared: dict[str, Any], described: list[Any]) -> Label:
    """An event's label stands at its top, among its shared features, or in the chosen candidate."""
    label = _checked(_properties(shared) | _properties(event))
    if label.is_observed:
        return label
    observed = []
    for position, candidate in enumerate(described):
        if isinstance(candidate, dict) and (own := _checked(_properties(candidate))).is_observed:
            observed.append(own._replace(position=position))
    if len(observed) > 1:
        raise ValueError(f"{len(observed)} candidates have a label, but only one action can have been chosen")
    return observed[0] if observed else label


def _properties(members: dict[str, Any]) -> dict[str, Any]:
    """What the `_label` members of one object say, by names in lower case."""
    found: dict[str, Any] = {}
    for key, value in members.items():
        if key == "_label" and isinstance(value, dict):
            found |= {name.lower(): each for name, each in value.items()}
        elif key == "_label" and isinstance(value, str):
            if observed := vowpal.labels(value.split(), named=True).observed:
                found |= {"action": observed.action, "cost": -observed.reward, "probability": observed.propensity}
        elif key.startswith("_label") and key != "_label":
            found[key.removeprefix("_label").removeprefix("_").lower()] = value
    return found


def _checked(properties: dict[str, Any]) -> Label:
    if "ca" in properties:
        raise ValueError("_label_ca marks a continuous action, which cannot be imported")
    if unread := properties.keys() - {"index", "action", "cost", "probability"}:
        raise ValueError(f"unknown label property {brief(min(unread))}; a label has Action, Cost and Probability")
    known = {f"the label's {name}": value for name, value in properties.items() if str(value).lower() != "nan"}
    return Label(
        position=_member(known, "the label's index", int),
        action=_member(known, "the label's action", int),
        cost=_member(known, "the label's cost", int, float),
        probability=_member(known, "the label's probability", int, float),
    )


def _chosen(label: Label, ranked: list[int]) -> int:
    """The chosen id, from 1. A label without a probability takes the first of `p`, so then `a` must agree with it."""
    if label.position is not None and (label.probability is not None or not ranked):
        return label.position + 1
    ids = {each + _shift(ranked) for each in ranked[:1]}
    if label.position is not None:
        ids.add(label.position + 1)
    elif label.action is not None and label.action not in ranked[:1]:
        ids.add(label.action)
    if len(ids) != 1:
        raise ValueError(NO_CHOICE)
    return ids.pop()


def _shift(ranked: list[int]) -> int:
    """What to add to the ids in `a`, which some logs count from 0."""
    return 1 if 0 in ranked else 0


def _candidates(described: list[Any], ranked: list[int]) -> dict[int, str]:
    """The name of each id: its tag where the tags tell all candidates apart, or else the id."""
    if not described:
        shift = _shift(ranked)
        return {each + shift: str(each) for each in ranked}
    tags = [tag for each in described if isinstance(each, dict) and isinstance(tag := each.get("_tag"), str) and tag]
    if len(set(tags)) == len(described):
        return dict(enumerate(tags, 1))
    return {each: str(each) for each in range(1, len(described) + 1)}


def _member(table: dict[str, Any], key: str, *kinds: type) -> Any:
    if (value := table.get(key)) is not None and type(value) not in kinds:
        expected = {dict: "an object", list: "a list", int: "a whole number", float: "a number"}[kinds[-1]]
        raise ValueError(f"{key} must be {expected}, not {brief(value)}")
    return value


def _flat(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Nested features as namespace_feature, as in the text formats."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        value = value[0]
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _flat(f"{name}_{key}" if name else key, each)
    else:
        yield name, value
