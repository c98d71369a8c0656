"""Reading JSON Lines. A key may be absent from some lines, or change its type, so each line is read by itself."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from banditlog.importing import context
from banditlog.importing.roles import LIVE
from banditlog.importing.rows import Record, Rows, gathered, require_columns, roles_of
from banditlog.importing.source import RECORDS, Source


def objects(source: Source, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in lines:
        if not text.strip():
            source.account["empty"] += 1
            continue
        try:
            value = context.decode(text)
        except (ValueError, RecursionError) as error:
            if not text.lstrip().startswith("["):
                cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else "too large"
                source.refuse(line, f"not valid JSON ({cause}); each line must hold one whole object")
            value = []
        if not isinstance(value, dict):
            is_array = line == 1 and isinstance(value, list)
            remedy = f"{RECORDS}, with no array around them" if is_array else "each line must hold one whole object"
            source.refuse(line, f"not a JSON object; {remedy}")
        yield line, value


def read(source: Source) -> Iterator[Rows]:
    records = _records(source)
    first = list(islice(records, 1))  # which shows whether this is an export of a live run
    roles = [*source.roles.names, *(role for role in LIVE if role in source.columns)]
    return gathered(source, chain(first, records), roles)


def _is_table(members: dict[str, Any]) -> bool:
    """Whether it is laid out as pandas does it: by column, by index, or as "data" beside its description."""
    if members.keys() in ({"columns", "data"}, {"columns", "index", "data"}, {"schema", "data"}):
        return True
    if not all(isinstance(each, dict) for each in members.values()):
        return False
    return len({tuple(each) for each in members.values()}) == 1


def _records(source: Source) -> Iterator[tuple[int, Record]]:
    @lru_cache(maxsize=1024)
    def keys_of(names: tuple[str, ...]) -> dict[str, str]:
        roles = roles_of(source, names, line)
        if source.roles.needed[0] not in roles and any(name.startswith(("_label", "_multi")) for name in names):
            source.refuse(line, 'this is a decision of Vowpal Wabbit; give `format="dsjson"`')
        if source.roles.needed[0] not in source.columns:
            require_columns(source, names, [list(members.values())])
        source.others = source.others or [name for index, name in enumerate(names) if index not in roles.values()]
        return {role: names[index] for role, index in roles.items()}

    for line, members in objects(source, source.numbered()):
        if not source.columns and source.lines == 1 and _is_table(members):
            source.refuse(line, f"this is a whole table in one object; {RECORDS}")
        keys = keys_of(tuple(members))
        record = {role: members[key] for role, key in keys.items()}
        # A member that merely has one of these names is context like any other.
        if record.get("context") is not None and not isinstance(record["context"], dict):
            del record["context"]
        if record.get("excluded") is not None and not context.is_names(record["excluded"]):
            del record["excluded"]
        if isinstance(record.get("arm"), list | dict):
            source.refuse(line, "the arm must be text or a number; a slate of several arms cannot be imported")
        used = {keys[role] for role in record}
        if rest := {key: value for key, value in members.items() if key not in used}:
            record["context"] = (record.get("context") or {}) | rest
        yield line, record
    if source.columns:
        require_columns(source, [*source.columns.values(), *source.others])
