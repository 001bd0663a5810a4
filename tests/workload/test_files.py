import gzip
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flametune.engine.errors import InputError
from flametune.engine.settings.schema import WorkloadSettings
from flametune.engine.workload.request_file import RequestFile
from flametune.engine.workload.source import Workload

AZURE = (
    "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 23:59:58.2500000,4808,10\n2023-11-17 00:00:01.7500000,110,27\n"
)


def outline(workload):
    return [(round(due, 3), request.tokens, request.max_tokens) for due, request in workload.arrivals()]


@pytest.mark.parametrize(
    "content",
    [
        AZURE,
        gzip.compress(AZURE.encode()),
        "\ufeff" + AZURE.replace("\n", "\r\n"),
        AZURE.replace("\n", "\r"),
        "Trace of Thursday, exported\n\n" + AZURE.replace("\n", "\n,,\n\n"),
        "sep=;\n" + AZURE.replace(",", ";").replace(".", ",").lower(),
        AZURE.replace(",", "\t").replace("4808", "4 808"),
        AZURE.replace(",", ", ").replace("4808", '"4,808"').replace("110", "110.0"),
        AZURE.replace("2023-11-16", "16/11/2023").replace("2023-11-17", "17/11/2023"),
        AZURE.replace("2023-11-16 23:59:58.2500000", "11/16/2023 11:59:58.25 PM")
        .replace("2023-11-17 00", "11/17/2023 12")
        .replace("7500000", "75 AM"),
        AZURE.replace("2023-11-17 00:00:01.7500000", "2023-11-17T01:00:01.75+01:00"),
        "\n".join(AZURE.split("\n")[at] for at in (0, 2, 0, 1)),
        "Timestamp,Model,Request tokens,Response tokens,Log Type\n5,GPT-4,4808,10,API log\n8.5,ChatGPT,110,27,API log",
    ],
)
def test_a_csv_trace_reads_alike_however_it_was_saved(load, content):
    assert outline(load(content, arrival="trace")) == [(0, 4808, 10), (3.5, 110, 27)]


@pytest.mark.parametrize(
    "stamps",
    [
        ("0,5", "1.118", "2.000,25"),
        ("0.5", "1,118", "2,000.25"),
        ("0,5", "1 118", "2 000,25"),
        ("0.5", "1118", "2.00025e3"),
    ],
)
def test_seconds_may_have_thousands_marks(load, stamps):
    rows = "".join(f"{stamp};5;1\n" for stamp in stamps)
    workload = load(f"```csv\nTimestamp;Request tokens;Response tokens\n{rows}```\n", arrival="trace")
    assert list(workload.times) == [0.5, 1118, 2000.25]


def test_ids_may_be_written_as_text_or_with_a_point(load):
    rows = [
        {"input_length": 600, "output_length": 1, "hash_ids": ids}
        for ids in ([7, 2**64 - 1], ["7", "-1"], [7.0, -1], "[7, -1]")
    ]
    assert load(rows).reusable_tokens == 3 * 600


def test_a_date_that_could_be_read_two_ways_is_not_guessed(load):
    content = AZURE.replace("2023-11-16", "01/02/2024").replace("2023-11-17", "02/02/2024")
    with pytest.raises(InputError, match=r"line 3: .*workload\.dates"):
        load(content, arrival="trace")
    assert outline(load(content, arrival="trace", dates="day-first", speed=2))[1][0] == 1.75


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"prompt": "a"}\n\n{"prompt": "b}\n', "line 3: not valid JSON"),
        ('{"prompt": "a"}\n{"promt": "b"}\n', "line 2: prompt is missing"),
        ('{"prompt": "a", "max_tokens": -1}\n', "line 1: max_tokens = -1"),
        ('{"prompt": "a", "temperature": "hot"}\n', "line 1: temperature"),
        ('{"prompt": [1, 49152]}\n', "line 1: token id 49152"),
        ('{"prompt": "a"}\n[1]\n', "line 2: each request must be a JSON object"),
        ('[\n{"prompt": "a"},\n{"prompt": b}]', "line 3: not valid JSON"),
        ('[{"prompt": "a"}, {"prompt": "b"}, {"prompt": 5}]', "line 1, row 3: prompt must be text"),
        ('[\n{"prompt": "a"},\n]', "line 3: .*a comma too many"),
        ('{"input": "a"}\n{"instruction": "b", "input": "a"}', "line 2: this row has instruction"),
        ('{"call_type": "aembedding", "messages": "a"}', "line 1: call_type"),
        ("timestamp,prompt\n45365.4166,a", "line 2: .*spreadsheet's day number"),
        ("[" * 100_000, "line 1: the JSON is nested too deeply"),
        ('[\n{"prompt": "a"},\n', "closing"),
        ('{"app": 1, "q": {"s": "ab"}}', 'line 1: the fields app, q.s .*workload.fields = { prompt = "q.s" }'),
        ("query;app\na;1\n", "line 1: the fields query, app .*workload.fields"),
        (b"PAR1 and no more", "cannot be read as Parquet"),
        ('{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "line 1: .*image"),
        ('{"url": "/v1/embeddings", "body": {"input": "a"}}', "line 1: url"),
        ('{"input_length": 2000, "output_length": 1, "hash_ids": [1]}', "line 1: 1 hash_ids do not cover"),
        ('{"input_length": 5, "output_length": 1, "hash_ids": [99999999999999999999999]}', "64 bits"),
        (AZURE + "2023-11-17 00:00:02,many,3\n", "line 4: ContextTokens = 'many'"),
        (AZURE + "2023-11-17 00:00:02,4,808,3\n", "line 4: 4 values"),
        (AZURE + "2023-11-17 00:00:02,4.000,3\n", "could be 4 or 4000"),
        (AZURE + "soon,4,3\n", "line 4: timestamp"),
        (AZURE + "12.5,4,3\n", "line 4: .*write all in one way"),
        (AZURE.replace("4808", ""), "line 2: ContextTokens is missing"),
        ("Timestamp;Request tokens;Response tokens\n1.118;5;1\n2000,5;5;1", "line 3: .*write all in one way"),
        ("Timestamp;Request tokens;Response tokens\n1,118;5;1", "line 2: .*thousands comma"),
        (AZURE.encode("utf-16"), "save it as UTF-8"),
        (gzip.compress(AZURE.encode())[:-12], "gzip"),
        (" \n", "is empty"),
    ],
)
def test_a_broken_row_is_named(load, content, message):
    with pytest.raises(InputError, match=f"traffic.*{message}"):
        load(content)


@given(
    st.lists(st.text(min_size=1), min_size=1, max_size=5), st.sampled_from(["lines", "array", "pretty"]), st.booleans()
)
def test_prompts_come_back_unchanged_from_any_json_layout(prompts, layout, ascii_only):
    rows = [{"Prompt": prompt} for prompt in prompts]
    text = "\r\n".join(
        json.dumps(row, ensure_ascii=ascii_only, indent=1 if layout == "pretty" else None) for row in rows
    )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "x")).write_bytes(
            (json.dumps(rows, ensure_ascii=ascii_only) if layout == "array" else text).encode()
        )
        assert [request.prompt for request in RequestFile(path, WorkloadSettings())] == prompts


def test_a_json_array_may_stand_in_a_fence_among_comments(load):
    workload = load('# Exported\n```json\n[\n// first\n{"prompt": "# a"},\n{"prompt": "```"}\n]\n```')
    assert [(request.place.line, request.prompt) for _, request in workload.arrivals()] == [(5, "# a"), (6, "```")]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_comment_in_a_json_array_ends_with_its_line(load, end):
    workload = load(f'[{end}// first{end}{{"prompt": "a"}},\n{{"prompt": "b"}}]')
    assert [request.prompt for _, request in workload.arrivals()] == ["a", "b"]


def test_a_prompt_that_does_not_fit_is_skipped_and_counted(load):
    rows = [
        {"prompt": [5] * 8182, "max_tokens": 10},
        {"prompt": [5] * 8183, "max_tokens": 10},
        {"prompt": "word " * 9000},
        {"prompt": ""},
    ]
    workload = load(rows)
    assert (outline(workload), workload.skipped) == ([(0, 8182, 10)], 3)


def test_a_slice_is_taken_from_either_end(load):
    rows = [{"prompt": "a", "id": number} for number in range(10)]
    for settings, ids in (({"offset": 2, "limit": 2}, ["2", "3"]), ({"offset": -3, "limit": 2}, ["7", "8"])):
        assert [request.id for _, request in load(rows, **settings).arrivals()] == ids


def test_a_batch_file_keeps_its_ids_and_sampling(load):
    body = {
        "model": "m",
        "messages": [{"role": "user", "content": "hi"}],
        "max_completion_tokens": 7,
        "temperature": 0.5,
    }
    [(_, request)] = load(
        [{"custom_id": "r1", "method": "POST", "url": "/v1/chat/completions", "body": body}]
    ).arrivals()
    assert (request.id, request.max_tokens, request.sampling) == ("r1", 7, {"temperature": 0.5})
    assert request.prompt.messages == body["messages"]


def test_a_conversation_gives_one_request_a_reply_with_its_history_once(load):
    turns = [
        ("system", "Be brief"),
        ("Human", "One"),
        ("gpt", "the cat sat"),
        ("user", "Two"),
        ("assistant", "yes"),
        ("human", "Three"),
    ]
    conversation = {"id": "c", "conversations": [{"from": role, "value": text} for role, text in turns]}
    first, second = (request for _, request in load(json.dumps([conversation], indent=2)).arrivals())
    assert [message["content"] for message in second.prompt.messages] == ["Be brief", "One", "the cat sat", "Two"]
    assert (first.max_tokens, second.max_tokens, first.after, second.after) == (3, 1, None, first.turn)


def test_hash_traces_have_their_own_units_and_a_partial_last_block(load):
    mooncake = [
        {"timestamp": 1500 * n, "input_length": 600, "output_length": 2, "hash_ids": [2**64 - 1, n // 2]}
        for n in range(3)
    ]
    workload = load(mooncake, arrival="trace")
    assert (outline(workload)[1], workload.reusable_tokens) == ((1.5, 600, 2), 600 + 512)
    bailian = [
        {
            "chat_id": n,
            "parent_chat_id": n - 1,
            "timestamp": 1.5 * n,
            "input_length": 20,
            "output_length": 2,
            "hash_ids": [7, n],
        }
        for n in range(2)
    ]
    workload = load(bailian, arrival="trace")
    assert (outline(workload)[1], workload.reusable_tokens) == ((1.5, 20, 2), 16)
    assert [request.after for _, request in workload.arrivals()] == [None, "0"]


def test_each_document_of_a_folder_gets_each_question(tmp_path, tokenizer):
    for name, text in {
        "a.txt": "Alpha\r\n",
        "b.MD": "\ufeffBeta",
        "questions.txt": "Why?\r\n\r\nHow?",
        "empty.txt": "\n",
        ".a.txt": "x",
        "c.pdf": "x",
    }.items():
        (tmp_path / name).write_bytes(text.encode())
    workload = Workload(WorkloadSettings(file=str(tmp_path)), 8192, 49_152, lambda: tokenizer)
    assert [request.made() for _, request in workload.arrivals()] == [
        f"{d}\n\n{q}" for d in ("Alpha", "Beta") for q in ("Why?", "How?")
    ]
    assert workload.skipped == 2
