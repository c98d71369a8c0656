"""Vowpal Wabbit's three formats. Each logs a cost, which is the reward with its sign turned."""

import math
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from banditlog.errors import brief
from banditlog.importing import jsonlines
from banditlog.importing.rows import Record, Rows, gathered
from banditlog.importing.source import Source
from banditlog.spec import limits

NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
LABEL = re.compile(rf"(\d{{1,10}})(?::({NUMBER})(?::({NUMBER}))?)?", re.ASCII)
WEIGHTED = re.compile(rf"(.+):({NUMBER})", re.ASCII)
ROLES = ("arm", "reward", "propensity", "time", "key", "offered", "context")


class Example(NamedTuple):
    """One line of text: the actions that it lists, the observed one with its reward and probability, its features."""

    line: int
    shared: bool
    listed: list[int]
    observed: tuple[int, float, float] | None
    tag: str
    features: str


def read_cb(source: Source) -> Iterator[Rows]:
    return gathered(source, _cb(source), ROLES)


def read_adf(source: Source) -> Iterator[Rows]:
    return gathered(source, _adf(source), ROLES)


def read_dsjson(source: Source) -> Iterator[Rows]:
    return gathered(source, _dsjson(source), ROLES)


def _example(source: Source, line: int, text: str) -> Example:
    head, bar, features = text.partition("|")
    words = head.split()
    touches_bar = bool(bar and words and not head[-1].isspace())
    tag = words.pop().removeprefix("'") if _ends_in_tag(words, touches_bar) else ""
    if words == ["shared"]:
        return Example(line, shared=True, listed=[], observed=None, tag=tag, features=features)
    listed, observed = [], []
    for word in words:
        if not (label := LABEL.fullmatch(word)):
            source.refuse(line, f"label {brief(word)} is not action:cost:probability")
        listed.append(int(label[1]))
        if label[3] and (float(label[3]) or len(words) == 1):  # beside others, a probability of 0 means "not chosen"
            observed.append((listed[-1], -float(label[2]), float(label[3])))
    if len(observed) > 1:
        source.refuse(line, f"{len(observed)} labels have a probability, but only one action can have been chosen")
    chosen = observed[0] if observed else None
    return Example(line, shared=False, listed=listed, observed=chosen, tag=tag, features=features)


def _ends_in_tag(words: list[str], touches_bar: bool) -> bool:
    """A tag starts with an apostrophe or touches the bar. But a lone "shared", or a lone whole label, is no tag."""
    if words and words[-1].startswith("'"):
        return True
    if not touches_bar:
        return False
    return len(words) > 1 or not (words[0] == "shared" or _is_observed(words[0]))


def _is_observed(word: str) -> bool:
    label = LABEL.fullmatch(word)
    return bool(label and label[3])


def _context(example: Example) -> dict[str, Any]:
    """name=text and name:number each as a key, after their namespace. Bare words stay together."""
    found: dict[str, Any] = {"tag": example.tag} if example.tag else {}
    for section in example.features.split("|"):
        words, bare = section.split(), []
        prefix = words.pop(0).partition(":")[0] + "_" if words and not section[0].isspace() else ""
        for word in words:
            name, equals, value = word.partition("=")
            if equals and prefix + name not in found:
                found[prefix + name] = value
            elif ":" in word and (pair := WEIGHTED.fullmatch(word)) and math.isfinite(float(pair[2])):
                found.setdefault(prefix + pair[1], float(pair[2]))
            else:
                bare.append(word)
        if bare:
            key = prefix + "features"
            found[key] = f"{found.get(key, '')} {' '.join(bare)}".lstrip()
    return found


def _cb(source: Source) -> Iterator[tuple[int, Record]]:
    for line, text in source.numbered():
        if not text.strip():
            source.account["empty"] += 1
            continue
        example = _example(source, line, text)
        if example.shared or not all(1 <= action <= limits.ARMS for action in example.listed):
            problem = f'`format="vw"` has no shared lines, and actions from 1 to {limits.ARMS:,}'
            source.refuse(line, f'{problem}; for blocks of candidates give `format="vw-adf"`')
        if not example.observed:
            source.account["without a chosen action"] += 1
            continue
        record: dict[str, Any] = dict(zip(ROLES, example.observed, strict=False))
        offered = list(map(str, example.listed)) if len(example.listed) > 1 else None
        yield line, record | {"offered": offered, "context": _context(example) or None}


def _adf(source: Source) -> Iterator[tuple[int, Record]]:
    for filled, lines in groupby(source.numbered(), lambda numbered: bool(numbered[1].strip())):
        if not filled:
            source.account["empty"] += sum(1 for _ in lines)
            continue
        shared, chosen, position, count = None, None, 0, 0
        for line, text in lines:
            example = _example(source, line, text)
            if (example.shared and (count or shared)) or (example.observed and chosen):
                source.refuse(
                    line, 'a new decision starts here without an empty line; for one a line give `format="vw"`'
                )
            if count == limits.ARMS:
                source.refuse(line, f"a decision may have at most {limits.ARMS:,} candidates", "too-large")
            if example.observed:
                chosen, position = example, count
            if example.shared:
                shared = example
            else:
                count += 1
        block_lines = count + 1 if shared else count
        if not chosen or not chosen.observed:
            source.account["without a chosen action"] += block_lines
            continue
        source.account["shared or not chosen"] += block_lines - 1
        record: dict[str, Any] = dict(zip(ROLES, (position, *chosen.observed[1:]), strict=False))
        context = _context(shared) if shared else {}
        context |= {f"chosen_{key}" if key in context else key: value for key, value in _context(chosen).items()}
        yield chosen.line, record | {"offered": list(map(str, range(count))), "context": context or None}


def _dsjson(source: Source) -> Iterator[tuple[int, Record]]:
    for line, event in jsonlines.objects(source):
        if "_outcomes" in event:
            source.refuse(line, "_outcomes marks a decision with several slots, which cannot be imported")
        if event.get("_skipLearn") is True:
            source.account["never shown (_skipLearn)"] += 1
        elif "RewardValue" in event and "c" not in event and "a" not in event:
            source.account["dangling reward"] += 1
        else:
            try:
                record = _decision(event)
            except (ValueError, OverflowError, RecursionError) as error:
                source.refuse(line, str(error))
            yield line, record


def _decision(event: dict[str, Any]) -> Record:
    shared, ranked = _member(event, "c", dict) or {}, _member(event, "a", list) or []
    if not all(type(each) is int for each in ranked):
        raise ValueError("a must be a list of whole numbers")
    index = _member(event, "_labelIndex", int)
    ids = {None if index is None else index + 1, _member(event, "_label_Action", int), *ranked[:1]} - {None}
    if len(ids) != 1:
        raise ValueError("_labelIndex (from 0), _label_Action and the first of a (from 1) must name one chosen action")
    names, chosen = _candidates(_member(shared, "_multi", list), ranked), ids.pop()
    if chosen not in names:
        raise ValueError(f"action {brief(chosen)} is not among the {len(names)} candidate(s)")
    cost, probability = _member(event, "_label_cost", int, float), _member(event, "_label_probability", int, float)
    if probability is None and ranked:
        probability = next(iter(_member(event, "p", list) or ()), None)
    context = dict(_flat("", {key: value for key, value in shared.items() if key != "_multi"}))
    if dropped := _member(event, "pdrop", int, float):
        if not 0 < dropped < 1:
            raise ValueError(f"pdrop must be at least 0 and below 1, not {brief(dropped)}")
        context["_weight"] = 1 / (1 - dropped)
    return {
        "arm": names[chosen],
        "reward": None if cost is None else -cost,
        "propensity": probability,
        "time": event.get("Timestamp"),
        "key": event.get("EventId"),
        "offered": list(names.values()),
        "context": context or None,
    }


def _member(table: dict[str, Any], key: str, *kinds: type) -> Any:
    if (value := table.get(key)) is not None and type(value) not in kinds:
        expected = {dict: "an object", list: "a list", int: "a whole number", float: "a number"}[kinds[-1]]
        raise ValueError(f"{key} must be {expected}, not {brief(value)}")
    return value


def _candidates(described: list[Any] | None, ranked: list[int]) -> dict[int, str]:
    """The name of each id: its tag where the tags tell all candidates apart, or else the id."""
    if not described:
        return {each: str(each) for each in ranked}
    tags = [tag for each in described if isinstance(each, dict) and isinstance(tag := each.get("_tag"), str) and tag]
    if len(set(tags)) == len(described):
        return dict(enumerate(tags, 1))
    return {each: str(each) for each in range(1, len(described) + 1)}


def _flat(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Nested features as namespace_feature, as in the text formats."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        value = value[0]
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _flat(f"{name}_{key}" if name else key, each)
    else:
        yield name, value
