"""vllm-router's cache-aware routing in front of stock servers."""

from flametune.engine.pool.routed import RoutedBackend


class VllmRouterBackend(RoutedBackend):
    program = "vllm-router"

    def command(self, options: list[str]) -> list[str]:
        return [str(self.find()), *options]


BACKEND = VllmRouterBackend
