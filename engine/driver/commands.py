"""What the dashboard asks of its driver."""

from msgspec import Struct

from flametune.engine.serve.options import Endpoint
from flametune.engine.settings.knobs import Value
from flametune.engine.settings.schema import Preset


class Command(Struct, tag=True):
    pass


class Load(Command):
    """Play this preset, or serve it if there is an endpoint."""

    preset: Preset
    endpoint: Endpoint | None = None


class Turn(Command):
    knobs: dict[str, Value]


class Pause(Command):
    paused: bool


class Compare(Command):
    """The knobs in force against the same with one changed."""

    knob: str
    value: Value
    pairs: int = 5


class Tune(Command):
    trials: int = 24


class Cancel(Command):
    """Leave a comparison or a search, and go back to bursts."""


AnyCommand = Load | Turn | Pause | Compare | Tune | Cancel
