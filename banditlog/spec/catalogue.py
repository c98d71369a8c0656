"""Finding a policy by name or path, overriding its keys, and expanding a grid of params."""

import math
import re
from collections.abc import Mapping
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import attrs

from banditlog.errors import SpecError, brief, unknown
from banditlog.spec import limits
from banditlog.spec.policy import KEYS, TABLES, Policy, number_text, policy_from
from banditlog.spec.reading import Entry, built_in, locate, read_toml

PolicyLike = str | PathLike[str] | Mapping[str, Any] | Policy
SETTINGS = ("explore", "warmup", "initial")


def policies() -> list[Policy]:
    """The built-in policies."""
    return [load_policy(name) for name in built_in("policies")]


def policy_text(name: str) -> str:
    """The TOML of a policy, to copy and change."""
    load_policy(path := locate(name, "policies"))
    return path.read_text(encoding="utf-8-sig")


def load_policy(policy: PolicyLike, **params: float) -> Policy:
    """Load `moss`, `epsilon-greedy:epsilon=0.1`, a path, or a table of policy keys. Keywords set params."""
    entry = as_entry(policy)
    if params:
        merged = {**entry["params"].otherwise({}).table(), **params}
        entry = attrs.evolve(entry, value={**entry.table(), "params": merged})
    first, *others = expand(entry)
    if others:
        entry.refuse("one policy is needed here, not a grid")
    return first


def as_entry(policy: PolicyLike) -> Entry:
    """Any way of naming a policy, as a [[policies]] table."""
    if isinstance(policy, Policy):
        return Entry(policy.to_table(), "policy")
    if isinstance(policy, Mapping):
        named = as_entry(policy["use"]).table() if isinstance(policy.get("use"), str) else {}
        if "params" in named:
            params = {**named["params"], **Entry(policy, "policy")["params"].otherwise({}).table()}
            policy = {**named, **policy, "use": named["use"], "params": params}
        return Entry(policy, "policy")
    if not isinstance(policy, str | PathLike):
        Entry(policy, "policy").expected("a name, a path or a table")
    match = re.fullmatch(r"(.+?):([^/\\]*=[^/\\]*|[^/\\.]*|[-\d.,]+)", str(policy))
    if not match:
        return Entry({"use": policy}, "")
    table: dict[str, Any] = {"use": match[1], "params": {}}
    for pair in match[2].split(","):
        key, _, value = (part.strip() for part in pair.partition("="))
        if key in table["params"] or (key in SETTINGS and key in table):
            raise SpecError(f"{policy}: sets {key} twice; to try both values, name the policy twice")
        try:
            (table if key in SETTINGS else table["params"])[key] = float(value)
        except ValueError:
            raise SpecError(f"{policy}: write each setting as name=number, as in epsilon-greedy:epsilon=0.1") from None
    return Entry(table, str(policy))


def expand(entry: Entry, beside: Path = Path()) -> list[Policy]:
    """The policies of one [[policies]] table: one for each point of its grid."""
    base = _used(entry["use"], beside) if entry["use"] else {}
    for name in entry.table().keys() & base.get("params", {}):
        entry[name].refuse(f"is a param; write params = {{ {name} = {brief(entry[name].value)} }}")
    own = {key: value for key, value in entry.table(("use", *KEYS, *TABLES)).items() if key != "use"}
    table = base | own
    for key in ("terms", "params"):
        table[key] = {**base.get(key, {}), **entry[key].otherwise({}).table()}
    given = entry["params"].entries()
    grid = {
        name: [item.number() for item in each.items("values", limits.POLICIES)]
        for name, each in given.items()
        if isinstance(each.value, list | tuple | range) or getattr(each.value, "ndim", None) == 1
    }
    if math.prod(map(len, grid.values())) > limits.POLICIES:
        entry["params"].refuse(f"a grid may have at most {limits.POLICIES:,} points")
    found = []
    for point in product(*grid.values()):
        params = table["params"] | dict(zip(grid, point, strict=True))
        for name, bounds in base.get("params", {}).items():
            params[name] = params[name] if isinstance(params[name], Mapping) else bounds | {"default": params[name]}
        policy = policy_from(attrs.evolve(entry, value={"name": "policy"} | table | {"params": params}))
        found.append(_labelled(policy, {} if "name" in own else base, grid))
    if base:
        _check_additions(found[0], base, entry)
    return found


def _check_additions(policy: Policy, base: Mapping[str, Any], entry: Entry) -> None:
    """A param or term that the base lacks and that nothing reads is a misspelt override, which would change nothing."""
    settings = (policy.warmup, policy.initial, *policy.fold.values())
    for kind, names in (("param", policy.params), ("term", policy.terms)):
        for name in names:
            if name not in base[f"{kind}s"] and name not in settings and not policy.reads(name):
                entry[f"{kind}s"].refuse(unknown(kind, name, base[f"{kind}s"]))


def _used(entry: Entry, beside: Path) -> dict[str, Any]:
    try:
        path = locate(entry.value if isinstance(entry.value, PathLike) else entry.text(), "policies", beside)
    except SpecError as error:
        if not entry.file or not isinstance(entry.value, str):
            raise
        entry.refuse(str(error))
    file = read_toml(path)
    return policy_from(attrs.evolve(file, value={"name": path.stem, **file.table()})).to_table()


def _labelled(policy: Policy, base: Mapping[str, Any], grid: Mapping[str, Any]) -> Policy:
    """Add to the name each number that tells the policy from its base or from the rest of its grid."""
    before = {name: param["default"] for name, param in base.get("params", {}).items()}
    shown = {
        name: param.default
        for name, param in policy.params.items()
        if param.default != before.get(name, param.default) or name in grid
    }
    shown |= {key: getattr(policy, key) for key in SETTINGS if base and getattr(policy, key) != base[key]}
    label = ",".join(f"{key}={value if isinstance(value, str) else number_text(value)}" for key, value in shown.items())
    return attrs.evolve(policy, name=f"{policy.name}:{label}"[: limits.NAME_LENGTH]) if label else policy
