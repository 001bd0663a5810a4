"""SMG's cache-aware routing in front of stock servers."""

from flametune.engine.pool.routed import RoutedBackend


class SmgBackend(RoutedBackend):
    program = "smg"

    def command(self, options: list[str]) -> list[str]:
        return [str(self.find()), "launch", *options]


BACKEND = SmgBackend
