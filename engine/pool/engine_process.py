"""An engine's process on this machine, with the cards that it holds."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from flametune.engine.devices.cards import Card
from flametune.engine.devices.checks import check_machine
from flametune.engine.devices.claim import Claim
from flametune.engine.devices.environment import gpu_environment, host_environment
from flametune.engine.process import Process
from flametune.engine.wire.messages import Launch


class EngineProcess:
    """Our shards and stock servers both start through this, so they get the same cards, checks and variables."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._claim: Claim | None = None
        self.process: Process | None = None
        self.advice: list[str] = []

    @property
    def cards(self) -> list[Card]:
        return self._claim.cards if self._claim else []

    def start(
        self,
        name: str,
        command: Sequence[str],
        variables: Callable[[Path], Mapping[str, str]],
        shared: Sequence[int] = (),
    ) -> Process:
        launch = self._launch
        if launch.device == "gpu":
            self._claim = Claim(launch.pool_id, launch.index, launch.cards)
            self.advice = check_machine(self.cards, launch.shared_bytes)
            device = gpu_environment(self.cards, launch.index)
        else:
            device = host_environment(launch.device, launch.profile, launch.shards)
        self.process = Process(f"{name}{launch.index}", command, lambda folder: {**device, **variables(folder)}, shared)
        return self.process

    async def stop(self) -> None:
        """Returns once the cards' memory is free."""
        if self.process:
            await asyncio.to_thread(self.process.stop)
        if claim := self._claim:
            self._claim = None
            await asyncio.to_thread(claim.release)
