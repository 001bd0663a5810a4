"""Makes every figure in docs/performance.md: `python benchmarks/run.py [NAME...]`, on an otherwise idle machine."""

import importlib
import resource
import sys

from flametune.engine import clock

MODULES = {
    "host": ("inspect", "placement", "replay", "commands"),
    "stock": ("fitting", "overflow", "four_shards", "mooncake", "cpu"),
    "scheduling": ("study", "knobs", "over_servers"),
    "heuristics": ("heuristics",),
    "serving": ("clients", "client_check", "generator"),
    "tuning": ("search", "capacity", "sweep"),
    "clusters": ("flame", "flame_knobs", "ray"),
    "interfaces": ("interfaces",),
    "endurance": ("dashboard", "kills", "soak"),
}
BENCHMARKS = {name: module for module, names in MODULES.items() for name in names}


def main() -> None:
    if unknown := [name for name in sys.argv[1:] if name not in BENCHMARKS]:
        sys.exit(f"No benchmark is called {unknown[0]}; choose from {', '.join(BENCHMARKS)}.")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**20), most))
    for name in sys.argv[1:] or BENCHMARKS:
        try:
            clock.run(getattr(importlib.import_module(BENCHMARKS[name]), name)())
        except FileNotFoundError as missing:
            print(f"Skipped {name}: {missing}.", file=sys.stderr)


if __name__ == "__main__":
    main()
