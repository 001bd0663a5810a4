"""What `inspect` says of a log, where SmolLM2's tokenizer stands in for Llama's."""

from flametune.engine.experiment.inspection import inspect_workload
from flametune.engine.model.tokenizer import Chat
from flametune.engine.pool.plan import Plan
from flametune.engine.settings.schema import PoolSettings, Settings, WorkloadSettings
from flametune.tui.formats import as_text
from flametune.tui.report import of_inspection

EMULATED = PoolSettings(device="emulated")
ASKED = {"role": "user", "content": "Is the oven hot?"}
TOOL = {"type": "function", "function": {"name": "heat", "description": "Reads it.", "parameters": {"type": "object"}}}
CALL = {"id": "c", "type": "function", "function": {"name": "heat", "arguments": '{"oven": "top"}'}}


def test_the_stand_in_template_adds_tools_and_calls_and_nothing_else(tokenizer):
    stand_in = Plan.for_cards(EMULATED, []).load_tokenizer()
    parts = {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": " b\n"}]}
    for messages in (
        [ASKED],
        [{"role": "system", "content": ""}, ASKED, {"role": "assistant", "content": "No"}, parts],
    ):
        assert stand_in.prepare(Chat(messages)) == tokenizer.prepare(Chat(messages))
    called = [ASKED, {"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "c", "content": "9"}]
    text = stand_in.prepare(Chat(called, [TOOL])).text
    assert 'heat: Reads it.\n{"type": "object"}' in text
    assert 'heat {"oven": "top"}' in text


def test_the_user_s_template_is_kept():
    flags = Plan.for_cards(PoolSettings(device="emulated", vllm={"chat_template": "own.jinja"}), []).flags()
    assert [flag for flag in flags if "jinja" in flag] == ["--chat-template=own.jinja"]


def test_inspect_names_the_fields_that_it_took_and_left(write):
    row = {"request": {"prompt": "a", "max_tokens": 99}, "usage": {"completion_tokens": 7}, "\x1b[2J": 1}
    path = write([row | {"startTime": 1.7e9 + n / 2} for n in range(3)])
    found = inspect_workload(Settings(pool=EMULATED, workload=WorkloadSettings(file=str(path))))
    assert (found.requests_per_s, found.output_lengths.mean) == (2, 7)
    assert found.fields_taken == {
        "request.prompt": "prompt",
        "usage.completion_tokens": "output_length",
        "startTime": "timestamp",
    }
    assert r"Fields left: request.max_tokens, '\x1b[2J'." in as_text(of_inspection(found))
