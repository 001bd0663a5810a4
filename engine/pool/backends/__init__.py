"""One module a back end, named as in `pool.backend`, each with its class in `BACKEND`."""

import importlib
import pkgutil

from flametune.engine.errors import InputError, must_be
from flametune.engine.pool.shard import Backend


def backend(name: str) -> type[Backend]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    if name not in names:
        raise InputError(must_be(f"pool.backend = {name!r}", name, names))
    try:
        kind: type[Backend] = importlib.import_module(f"{__name__}.{name}").BACKEND
    except ModuleNotFoundError as error:
        raise InputError(
            f"Back end {name} needs {error.name}; in flametune's checkout, run: pip install '.[{name}]'"
        ) from None
    return kind
