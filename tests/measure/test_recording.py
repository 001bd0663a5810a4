"""What recordings hold, and that those of earlier versions open whole."""

import json

from flametune.engine.measure.events import Staged, State
from flametune.engine.measure.recording import load_recording
from support import RECORDINGS


def test_stages_that_were_recorded_as_words_alone_get_their_states(tmp_path):
    header = (RECORDINGS / "run-1.jsonl").read_text().splitlines()[0]
    stages = ["loading the model", "ready", "down", "paused", "serving on http://127.0.0.1:8000/v1"]
    lines = [json.dumps({"event": "staged", "stage": stage, "shard": None, "t": 0}) for stage in stages]
    (path := tmp_path / "old.jsonl").write_text("\n".join([header, *lines]))
    states = [State.PREPARING, State.READY, State.DOWN, State.PAUSED, State.SERVING]
    assert load_recording(path).events == [Staged(stage, state=s) for stage, s in zip(stages, states, strict=True)]
