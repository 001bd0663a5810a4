"""Flame and Ray against standalone and the local pool. They attach to clusters that are already running."""

import os

from scheduling import study_knobs

from harness import STANDALONE, Overrides, rig_for, row, settings

VARIABLES = {"flame": "FLAME_ENDPOINT", "ray": "RAY_ADDRESS"}


def cluster(name: str) -> Overrides:
    if VARIABLES[name] not in os.environ:
        raise FileNotFoundError(f"{VARIABLES[name]} names no cluster")
    return {"backend": name}


async def measure(name: str) -> None:
    remote = cluster(name)
    async with rig_for(*(settings("reuse", one) for one in (remote, STANDALONE, {}))) as rig:
        for burst, change in {"no-reuse": {"questions": 1}, "reuse": {}}.items():
            await row(rig, f"{name} {burst}", settings("reuse", change, STANDALONE), settings("reuse", change, remote))
        await row(rig, f"{name} against local", settings("reuse"), settings("reuse", remote), 2)
    arms = settings("overflow", STANDALONE), settings("overflow", remote)
    async with rig_for(*arms) as rig:
        await row(rig, f"{name} overflow", *arms, 2)


async def flame() -> None:
    await measure("flame")


async def flame_knobs() -> None:
    await study_knobs(cluster("flame"))


async def ray() -> None:
    await measure("ray")
