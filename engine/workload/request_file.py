"""A user's file as a stream of requests, with an account of the fields that were taken and left."""

from collections.abc import Iterator
from pathlib import Path

from flametune.engine.errors import InputError, must_be
from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.containers import read_records
from flametune.engine.workload.fields import FieldMap, Row
from flametune.engine.workload.formats import FORMATS, SIGNS, recognise, rivals
from flametune.engine.workload.records import Place, Record, RowError, field_name
from flametune.engine.workload.request import Request
from flametune.engine.workload.roles import ROLES
from flametune.engine.workload.unknown import listed_fields, unknown_shape


class RequestFile:
    def __init__(self, path: Path, settings: WorkloadSettings) -> None:
        if settings.format and settings.format not in FORMATS:
            raise InputError(must_be(f"workload.format = {settings.format!r}", settings.format, FORMATS))
        self._path, self._settings = path, settings
        self._named = settings.fields.named()
        self._fields = FieldMap(_roles(self._named), settings.ignore_fields)
        self.format = settings.format
        self._rivals: set[str] = set()
        self.rows_without_request = 0

    def __iter__(self) -> Iterator[Request]:
        place, read = Place(), None
        self.rows_without_request = 0
        try:
            for place, record in read_records(self._path, self._known_columns, as_text=self.format == "text"):
                row = self._fields.row(record, place)
                if read is None:
                    self.format = self.format or self._recognise(record)
                    read = FORMATS[self.format](self._settings)
                if not self._rivals.isdisjoint(row.found):
                    raise self._mixed(row)
                request = None
                for request in read(row):
                    request.place = place
                    yield request
                self.rows_without_request += request is None
        except RowError as error:
            raise InputError(f"{self._path}, {error.place or place}: {error}.") from None
        except RecursionError:
            raise InputError(f"{self._path}, {place}: the row is nested too deeply.") from None

    def fields_taken(self) -> dict[str, str]:
        return {one.path: one.role for one in self._fields.seen() if one.taken}

    def fields_left(self) -> list[str]:
        return [one.path for one in self._fields.seen() if not one.taken]

    def check_named_fields(self) -> None:
        """A mistyped path would otherwise drop its field from every row."""
        taken = {one.key for one in self._fields.seen() if one.taken}
        for name, path in self._named.items():
            if field_name(path) not in taken:
                raise InputError(
                    f"{self._path}: workload.fields.{name} = {path!r} gave no value that the format {self.format} "
                    f"uses; the fields left are {', '.join(self.fields_left()) or 'none':.300}."
                )

    def _recognise(self, record: Record) -> str:
        roles = {one.role for one in self._fields.seen()}
        if found := recognise(roles):
            self._rivals = rivals(found, roles)
            return found
        for name in self._named.keys() & SIGNS.keys():
            raise RowError(f"workload.fields.{name} = {self._named[name]!r} is not among {listed_fields(record)}")
        raise RowError(unknown_shape(record))

    def _mixed(self, row: Row) -> RowError:
        name = row.name(min(self._rivals.intersection(row.found)))
        return RowError(
            f"this row has {name}, which the first row lacks; give all rows one shape, or set workload.format"
        )

    def _known_columns(self, names: list[str]) -> int:
        roles = self._fields.roles_of(names)
        return len(roles) if recognise(set(roles)) or "body" in roles else 0


def _roles(named: dict[str, str]) -> dict[str, tuple[str, ...]]:
    """The usual paths, with the user's in their place."""
    own = {"output_length" if name == "max_tokens" else name: (path,) for name, path in named.items()}
    # Once the user has said where the prompt is, no other field may be taken for it.
    displaced = SIGNS.keys() if own.keys() & SIGNS.keys() else set()
    usual = {role: paths for role, paths in ROLES.items() if role not in own and role not in displaced}
    return usual | own
