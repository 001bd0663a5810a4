"""Times the collections that happen in this process, and never causes one."""

import gc
import time


class GcProbe:
    def __init__(self) -> None:
        self._pauses_ms: list[float] = []
        self._began = 0.0
        self._frozen = False
        gc.callbacks.append(self._observe)

    def freeze(self, frozen: bool) -> None:
        if frozen != self._frozen:
            (gc.freeze if frozen else gc.unfreeze)()
            self._frozen = frozen

    def take(self) -> list[float]:
        pauses, self._pauses_ms = self._pauses_ms, []
        return pauses

    def _observe(self, phase: str, _: dict[str, int]) -> None:
        if phase == "start":
            self._began = time.perf_counter()
        else:
            self._pauses_ms.append((time.perf_counter() - self._began) * 1000)
