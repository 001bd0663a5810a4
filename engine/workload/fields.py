"""Finds each role's field in a record, and remembers which fields were taken and which were left."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
import orjson

from flametune.engine.workload.records import Place, Record, RowError, field_name, shown
from flametune.engine.workload.roles import MEDIA, UNSUPPORTED
from flametune.engine.workload.values import whole_number

# Records whose keys are data, such as ids, must not fill the memory.
MAX_REMEMBERED = 1000
# A path may pick one of this many first items of a list.
MAX_INDEX = 16
# Values that ask the server for nothing.
DEFAULTS = ("", "0", "0.0", "false", "null", "none", "[]", "{}", "auto", "text", "disabled")


@dataclass(slots=True)
class Field:
    """One path, as the file spells it. `key` is the same without case and punctuation."""

    path: str = ""
    key: str = ""
    role: str = ""
    rank: int = 0
    refusal: str = ""
    # Whether some known path leads through it.
    is_parent: bool = False
    opened: bool = False
    taken: bool = False
    children: dict[str, "Field"] = field(default_factory=dict)

    def descendants(self) -> Iterator["Field"]:
        for child in self.children.values():
            yield child
            yield from child.descendants()


class FieldMap:
    def __init__(self, roles: Mapping[str, Iterable[str]], ignored: Iterable[str] = (), inside: str = "") -> None:
        """`inside` names the list whose items these records are."""
        self._given_roles, self._given_ignored, self._inside = roles, tuple(ignored), inside
        self._ignored = {field_name(path) for path in self._given_ignored}
        self._roles = {field_name(path): (role, rank) for role in roles for rank, path in enumerate(roles[role])}
        self._refusals = {field_name(path): "holds an image or other media" for path in MEDIA}
        self._refusals |= {field_name(path): "changes the server's work" for path in UNSUPPORTED}
        paths = [path.split(".") for group in (*roles.values(), MEDIA, UNSUPPORTED) for path in group]
        self._parents = {field_name("".join(parts[:depth])) for parts in paths for depth in range(1, len(parts))}
        self._root = Field(path=inside)
        self._nested: dict[str, FieldMap] = {}

    def row(self, record: Record, place: Place) -> "Row":
        row = Row(self, place)
        self._walk(self._root, record, row.found)
        return row

    def roles_of(self, names: Iterable[str]) -> list[str]:
        """The roles that a CSV header's columns would have. A column may hold a whole body as JSON."""
        keys = [key for key in map(field_name, names) if key not in self._ignored]
        return [self._roles[key][0] if key in self._roles else "body" for key in keys if self._is_known(key)]

    def nested(self, path: str, more_roles: Mapping[str, Iterable[str]]) -> "FieldMap":
        if path not in self._nested:
            self._nested[path] = FieldMap({**self._given_roles, **more_roles}, self._given_ignored, path)
        return self._nested[path]

    def seen(self) -> list[Field]:
        """Every field so far, but for those that only hold others."""
        own = [one for one in self._root.descendants() if one.taken or not one.opened]
        return own + [one for nested in self._nested.values() for one in nested.seen()]

    def name_of(self, role: str) -> str:
        return next((one.path for one in self._root.descendants() if one.role == role), role)

    def _walk(self, parent: Field, record: Record, found: dict[str, tuple[Field, Any]]) -> None:
        for name, value in record.items():
            one = parent.children.get(name) or self._meet(parent, name)
            if value is None:
                continue
            if one.refusal and not _is_default(value):
                raise RowError(
                    f"{one.path} {one.refusal}, and flametune cannot send it; "
                    f'to run without it, add "{one.path}" to workload.ignore_fields'
                )
            if one.is_parent and (inner := self._inner(one, value)):
                one.opened = True
                self._walk(one, inner, found)
            elif one.role and (one.role not in found or one.rank < found[one.role][0].rank):
                found[one.role] = one, value

    def _meet(self, parent: Field, name: str) -> Field:
        one = Field(path=f"{parent.path}.{shown(name)}" if parent.path else shown(name))
        one.key = parent.key + field_name(name)
        if one.key != parent.key and field_name(self._inside) + one.key not in self._ignored:
            one.role, one.rank = self._roles.get(one.key, ("", 0))
            one.refusal = "" if one.role else self._refusals.get(one.key, "")
            one.is_parent = one.key in self._parents
        if len(parent.children) < MAX_REMEMBERED:
            parent.children[name] = one
        return one

    def _inner(self, parent: Field, value: Any) -> Record | None:
        """The value as a record. A field that has a role of its own is opened only for a field that we know."""
        value = decoded(value)
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value[:MAX_INDEX])}
        if not isinstance(value, dict):
            return None
        opens = not parent.role or any(self._is_known(parent.key + field_name(name)) for name in value)
        return value if opens else None

    def _is_known(self, key: str) -> bool:
        return key in self._roles or key in self._parents or key in self._refusals


class Row:
    """A record's values by role. Asking for one marks its field as taken."""

    __slots__ = ("_fields", "found", "place")

    def __init__(self, fields: FieldMap, place: Place) -> None:
        self._fields, self.place = fields, place
        self.found: dict[str, tuple[Field, Any]] = {}

    def __contains__(self, role: str) -> bool:
        return role in self.found

    def get(self, role: str) -> Any:
        if role not in self.found:
            return None
        source, value = self.found[role]
        source.taken = True
        return value

    def peek(self, role: str) -> Any:
        return self.found[role][1] if role in self.found else None

    def name(self, role: str) -> str:
        return self.found[role][0].path if role in self.found else self._fields.name_of(role)

    def count(self, role: str, default: int | None = None) -> int:
        if default is not None and role not in self.found:
            return default
        value = self.get(role)
        if type(value) is int and 0 <= value < 2**31:
            return value
        if value is None:
            raise RowError(f"{self.name(role)} is missing")
        return whole_number(self.name(role), value)

    def typed(self, role: str, kind: Any) -> Any:
        if (value := self.get(role)) is None:
            return None
        try:
            return msgspec.convert(value if kind is str else decoded(value), kind, strict=False)
        except msgspec.ValidationError as error:
            raise RowError(f"{self.name(role)} is wrong: {error}") from None

    def items(self, role: str, more_roles: Mapping[str, Iterable[str]]) -> Iterator["Row"]:
        """The rows of a list in this one, each with this row's values for the roles that it lacks."""
        fields = self._fields.nested(self.name(role), more_roles)
        for record in self.typed(role, list[dict[str, Any]]) or ():
            item = fields.row(record, self.place)
            item.found = self.found | item.found
            yield item


def decoded(value: Any) -> Any:
    """CSV cells, and some logs, hold lists and objects as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(orjson.JSONDecodeError):
            return orjson.loads(value)
    return value


def _is_default(value: Any) -> bool:
    value = decoded(value)
    kind = value.get("type", value) if isinstance(value, dict) else value
    return str(kind).strip().lower() in DEFAULTS
