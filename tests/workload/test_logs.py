"""The shapes that teams' logs and data sets have, and the fields in them that change the server's work."""

import datetime
import gzip
import json

import pyarrow
import pyarrow.parquet
import pytest

from flametune.engine.errors import InputError
from flametune.engine.settings.schema import FieldPaths, WorkloadSettings
from flametune.engine.workload.request_file import RequestFile


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


ASKED = [user("Is the oven hot?")]
SYSTEM = {"role": "system", "content": "Be brief."}
SCHEMA = {"type": "object", "properties": {"oven": {"type": "string"}}}
FUNCTION = {"name": "heat", "description": "Reads the thermometer.", "parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}
BODY = {"messages": ASKED, "tools": [TOOL], "max_tokens": 4096, "temperature": 0.5}
PARAMETERS = {"tools": [TOOL], "max_tokens": 4096, "temperature": "0.5"}
USAGE = {"usage": {"completion_tokens": 90}}


def test_messages_that_end_with_the_answer_are_a_conversation(read):
    turns = [user("One"), assistant("first"), user("Two"), assistant("second")]
    requests = read([{"messages": turns}] * 2)
    assert [(request.prompt.messages, request.reply) for request in requests[:2]] == [
        (turns[:1], "first"),
        (turns[:3], "second"),
    ]
    assert requests == read([{"conversations": turns}] * 2)


def test_an_answer_that_is_to_be_continued_stays_in_the_prompt(read):
    [request] = read([{"messages": [*ASKED, assistant("It is")], "continue_final_message": True}])
    assert request.prompt.body() == {
        "messages": [*ASKED, assistant("It is")],
        "continue_final_message": True,
        "add_generation_prompt": False,
    }


def test_a_session_of_lengths_grows_by_each_turn_and_its_answer(load):
    later = {"delay": 1000, "input_length": 200}
    turns = ({"input_length": 1000}, later, later)
    workload = load([{"session_id": name, "output_length": 10, **turn} for turn in turns for name in "ab"])
    first, other, second, _, third, _ = (request for _, request in workload.arrivals())
    assert workload.prompt_tokens == 7260
    assert (second.after, third.after, third.delay_s) == (first.turn, second.turn, 1)
    assert third.made()[:1000].tolist() == first.made().tolist() != other.made().tolist()


def test_a_turn_whose_hashes_repeat_the_history_is_not_lengthened(load):
    rows = [{"session_id": 0, "input_length": 512 * n, "hash_ids": list(range(n))} for n in (1, 2)]
    assert list(load(rows).lengths) == [512, 1024]


@pytest.mark.parametrize(
    "rows",
    [
        [{"turns": [{"text": "One", "output_length": 2}, {"text": "Two", "delay": 1500}]}],
        [{"session_id": "s", "text": "One", "output_length": 2}, {"session_id": "s", "text": "Two", "delay": 1500}],
    ],
)
def test_a_session_of_texts_gets_its_history(read, rows):
    first, second = read(rows)
    assert second.prompt.messages == [user("One"), assistant(" yes yes"), user("Two")]
    assert (second.after, second.delay_s) == (first.turn, 1.5)


def test_a_logged_session_keeps_its_order_and_its_own_prompts(read):
    first, second = read([{"session_id": "s", "request": {"messages": ASKED}}] * 2)
    assert (second.prompt.messages, second.after) == (ASKED, first.turn)


def test_weka_s_ids_are_local_to_a_session(load):
    calls = [
        {"t": 0, "in": 128, "out": 5, "hash_ids": [1, 2]},
        {"t": 4, "in": 192, "out": 5, "hash_ids": [1, 2, 3], "think_time": 3},
    ]
    workload = load([{"id": "s", "block_size": 64, "hash_id_scope": "local", "requests": calls}] * 2)
    assert (workload.reusable_tokens, list(workload.times)) == (2 * 128, [0, 4, 0, 4])
    assert [request.delay_s for _, request in workload.arrivals()] == [0, 3, 0, 3]


@pytest.mark.parametrize(
    ("start", "step", "unit"),
    [(1.7e9, 0.5, None), (1.7e12, 500, None), (17 * 10**17, 5 * 10**8, None), (0, 500, None), (0, 0.5, "s")],
)
def test_times_are_read_in_their_own_unit(load, start, step, unit):
    rows = [{"timestamp": start + n * step, "input_length": 9} for n in range(3)]
    dues = [due for due, _ in load(rows, arrival="trace", time_unit=unit).arrivals()]
    assert dues == pytest.approx([0, 0.5, 1], abs=1e-5)


def test_a_conversation_has_the_time_of_its_row_or_of_its_turn(read):
    timed = assistant("b") | {"timestamp": "2024-01-02T03:04:09Z", "language": "English"}
    row = {"timestamp": "2024-01-02T03:04:02Z", "conversation": [user("a"), assistant("b"), user("c"), timed]}
    first, second = read([row])
    assert second.at - first.at == 7


def test_sharegpt_s_tools_and_system_text_are_sent(read):
    turns = [{"from": "human", "value": "Is the oven hot?"}, {"from": "gpt", "value": "Yes."}]
    [request] = read([{"conversations": turns, "system": "Be brief.", "tools": json.dumps([FUNCTION])}])
    assert (request.prompt.messages, request.prompt.tools) == ([SYSTEM, *ASKED], [TOOL])


@pytest.mark.parametrize(
    "row",
    [
        BODY | USAGE,
        {"request": BODY, "response": USAGE},
        {"request": {"body": json.dumps(BODY)}, "response": {"body": json.dumps(USAGE)}},
        {"call_type": "acompletion", "messages": ASKED, "model_parameters": PARAMETERS, "completion_tokens": 90},
        {"type": "GENERATION", "input": ASKED, "modelParameters": PARAMETERS, "usageDetails": {"output": 90}},
        {"input": json.dumps(BODY), "output": assistant("Yes."), "usage": {"output": 90}},
        {"params": BODY | {"tools": [FUNCTION | {"parameters": None, "input_schema": SCHEMA}]}, "output_tokens": 90},
    ],
)
def test_the_usual_logs_need_no_mapping(read, row):
    first, second = read([row | {"startTime": 1.7e9}, row | {"startTime": 1.7e9 + 2}])
    assert (first.prompt.messages, first.prompt.tools, first.sampling) == (ASKED, [TOOL], {"temperature": 0.5})
    assert (first.max_tokens, first.ignore_eos, second.at - first.at) == (90, True, 2)


def test_without_a_logged_length_the_output_is_as_long_as_the_reply(load):
    row = {"prompt": "a", "response": {"choices": [{"message": assistant("the cat sat")}]}}
    assert list(load([row, row | {"max_tokens": 2}, {"prompt": "a", "max_tokens": 7}]).outputs) == [3, 2, 7]


def test_rows_that_never_reached_a_model_are_counted(load):
    workload = load([{"type": "SPAN", "input": None}, {"input": "a", "cache_hit": True}, {"input": "a"}])
    assert (workload.runnable, workload.file.rows_without_request) == (1, 2)


def test_anthropic_s_tool_use_becomes_a_call_and_its_result(read):
    use = {"type": "tool_use", "id": "c", "name": "heat", "input": {"oven": "top"}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "220"}]}
    messages = [*ASKED, assistant([use]), user([result])]
    [request] = read([{"system": [{"type": "text", "text": "Be brief."}], "messages": messages}])
    call = {"id": "c", "type": "function", "function": {"name": "heat", "arguments": '{"oven":"top"}'}}
    assert request.prompt.messages == [
        SYSTEM,
        *ASKED,
        assistant("") | {"tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "220"},
    ]


def test_a_request_s_template_options_are_sent(read):
    options = {"chat_template_kwargs": {"enable_thinking": False}}
    [request] = read([{"prompt": "Is the oven hot?", "system": "Be brief.", "extra_body": options}])
    assert request.prompt.body() == {"messages": [SYSTEM, *ASKED], **options}


def test_alpaca_s_prompt_holds_no_answer(read):
    row = {"instruction": "Bake.", "input": "", "output": "Done.", "text": "Task: Bake. Reply: Done."}
    requests = read([row, row | {"input": "Rye"}])
    assert [(request.prompt, request.reply) for request in requests] == [("Bake.", "Done."), ("Bake.\n\nRye", "Done.")]


@pytest.mark.parametrize(
    ("content", "name", "prompts"),
    [
        ("question,answer\nWhy?,So.\n", "a.csv", ["Why?"]),
        ("Prompt\nWhy?\nRead the question\n", "a.csv", ["Why?", "Read the question"]),
        ("Prompt\n\nid;prompt\n1;Why?\n", "a.csv", ["Why?"]),
        ("Why, then?\r\n\r\n# How?\r\nText\r\n", "a.txt", ["Why, then?", "# How?", "Text"]),
        (gzip.compress(b"Why?"), "a.TXT.gz", ["Why?"]),
        ('{"prompt": "Why?"}', "a.txt", ["Why?"]),
    ],
)
def test_a_column_or_a_text_file_gives_prompts(read, content, name, prompts):
    assert [request.prompt for request in read(content, name)] == prompts


def test_any_file_can_be_read_as_text(read):
    assert [request.prompt for request in read("[INST] a\n{b}", format="text")] == ["[INST] a", "{b}"]


def test_a_json_array_keeps_large_hashes_and_fractions(read):
    [request] = read('[{"timestamp": 1.5, "input_length": 9, "hash_ids": [18446744073709551615]}]')
    assert (request.at, request.prompt.ids) == (0.0015, [2**64 - 1])


def test_parquet_is_read_and_its_rows_are_named(tmp_path):
    start = datetime.datetime(2024, 1, 2)
    table = {
        "messages": [[user("a") | {"name": "n"}], ASKED, None],
        "timestamp": pyarrow.array([start + datetime.timedelta(seconds=n) for n in range(3)], pyarrow.timestamp("ns")),
    }
    pyarrow.parquet.write_table(pyarrow.table(table), tmp_path / "log")
    requests = iter(RequestFile(tmp_path / "log", WorkloadSettings()))
    first, second = next(requests), next(requests)
    assert (second.prompt.messages, second.at - first.at) == (ASKED, 1)
    with pytest.raises(InputError, match="log, row 3: prompt is missing"):
        next(requests)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"text": "a", "image": "chart.png"}, "image holds an image"),
        ({"conversations": [user("a")], "images": ["a.png"]}, "images holds an image"),
        ({"turns": [{"text": "a", "audio": "a.wav"}]}, "turns.audio holds"),
        ({"messages": [user("a") | {"images": ["a.png"]}]}, "a message holds an image"),
        ({"request": BODY | {"response_format": {"type": "json_object"}}}, "request.response_format changes"),
        (BODY | {"tool_choice": "required"}, "tool_choice changes"),
        (BODY | {"tools": [{"type": "web_search"}]}, "built-in tool"),
        ({"prompt": [1], "system": "a"}, "token ids cannot take system text"),
        ({"prompt": "a", "context": "b"}, "context may belong in the prompt"),
        ({"prompt": "a", "delay": 5}, "delay needs a session"),
        ({"prompt": "a", "start_time": 5}, "workload.time_unit"),
        ({"prompt": "a", "session_id": 1, "think_time": 5}, "workload.time_unit"),
        ({"messages": [*ASKED, assistant("b")]} | USAGE, "end with an answer"),
        ({"requests": [{"t": 0, "type": "subagent"}]}, "subagent"),
    ],
)
def test_what_cannot_be_sent_or_is_ambiguous_is_refused(read, row, cause):
    with pytest.raises(InputError, match=f"traffic, line 1: .*{cause}"):
        read([row])


def test_a_field_may_be_empty_or_ignored_by_name(load):
    row = {"prompt": "a", "images": [], "logprobs": False, "tool_choice": {"type": "auto"}, "echo": True}
    file = load([row], ignore_fields=("echo",)).file
    assert (file.fields_taken(), file.fields_left()) == ({"prompt": "prompt"}, [*row][1:])


def test_named_fields_are_taken_before_the_usual_ones(load):
    row = {"prompt": "template-7", "call": {"asks": [{"text": "the cat"}], "wrote": 5}, "at": 3, "app": "x"}
    fields = FieldPaths(prompt="call.asks.0.text", max_tokens="call.wrote", timestamp="at")
    workload = load([row], fields=fields, time_unit="s")
    assert (list(workload.lengths), list(workload.outputs), list(workload.times)) == ([2], [5], [3])
    assert workload.file.fields_left() == ["prompt", "app"]


@pytest.mark.parametrize("name", ["prompt", "max_tokens"])
def test_a_path_that_finds_nothing_is_refused(load, name):
    with pytest.raises(InputError, match=rf"workload\.fields\.{name} = 'call\.wrong'.*call\.right"):
        load([{"prompt": "a", "call": {"right": 1}}], fields=FieldPaths(**{name: "call.wrong"}))
