"""Neither a listener nor a background task can stop a run, or fail unseen."""

import pytest

from flametune.engine import api
from flametune.engine.experiment.stream import Stream
from flametune.engine.measure.events import Measured
from support import StandInServer, until


def preset_for(server):
    return api.load_preset("reuse", {"backend": "http", "urls": [server.url], "documents": 2, "document_tokens": 50})


async def test_a_listener_that_raises_stops_nothing_and_is_reported_once(caplog):
    heard = []

    def listener(event):
        heard.append(event)
        raise BrokenPipeError

    async with StandInServer() as server:
        [summary] = await api.run(preset_for(server), listener=listener)
    assert summary.completed == 8 and any(isinstance(event, Measured) for event in heard)
    assert caplog.text.count("The listener raised") == 1


async def test_an_error_in_the_outputs_callback_reaches_the_caller():
    async with StandInServer() as server:
        with pytest.raises(ZeroDivisionError):
            await api.run(preset_for(server), outputs=lambda *_: 1 / 0)


async def test_a_background_task_that_fails_is_reported():
    async def fail():
        raise ValueError("no reading")

    heard = []
    with Stream(heard.append).alongside("ticker", fail()):
        await until(lambda: heard)
    assert (heard[0].problem, heard[0].detail) == (True, "no reading") and "ticker" in heard[0].text
