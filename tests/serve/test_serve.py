"""`flametune serve` on the cpu device, beside a stock `vllm serve` started from an exported command."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import openai
import psutil
import pytest

from flametune.engine.model.shape import SMALL_MODEL
from flametune.engine.model.tokenizer import Chat
from support import FLAMETUNE, flametune, free_port, gone, sets, wait_for

KEY = "test-key"
SETTINGS = sets(shards=1, token_budget=96, max_seqs=7, max_requests=6, max_body_mib=0.5)
SETTINGS += sets(**{"pool.vllm.tool_call_parser": "hermes", "pool.vllm.enable_auto_tool_choice": "true"})
STORY = "Once upon a time there was a small grey cat who lived in a lighthouse by the sea. " * 6
CHAT = [
    {"role": "user", "content": [{"type": "text", "text": "Name a colour."}, {"type": "text", "text": "Be brief."}]}
]
TOOL = {
    "name": "paint",
    "parameters": {"type": "object", "properties": {"colour": {"enum": ["red", "blue"]}}, "required": ["colour"]},
}


def get(url, key=KEY, data=None):
    request = urllib.request.Request(url, data, {"Authorization": f"Bearer {key}", "Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder, port, stock_port = tmp_path_factory.mktemp("serve"), free_port(), free_port()
    [line] = [line for line in flametune("export", "tiny", *SETTINGS).stdout.splitlines() if "vllm serve " in line]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    line = line.replace("--port=8000", f"--port={stock_port}").removesuffix("&")
    stock = subprocess.Popen(
        ["bash", "-c", line], env={**os.environ, "PATH": path, "VLLM_SERVER_DEV_MODE": "1"}, start_new_session=True
    )
    command = [
        FLAMETUNE,
        "serve",
        "tiny",
        *SETTINGS,
        "--headless",
        f"--port={port}",
        "--capture",
        folder / "trace.jsonl",
    ]
    ours = subprocess.Popen(command, env={**os.environ, "FLAMETUNE_API_KEY": KEY})
    urls = [f"http://127.0.0.1:{number}" for number in (port, stock_port)]
    try:
        wait_for(lambda: ours.poll() is not None or all(get(f"{url}/health", "")[0] == 200 for url in urls), 300)
        clients = [openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0) for url in urls]
        yield SimpleNamespace(ours=urls[0], stock=urls[1], clients=clients, process=ours, trace=folder / "trace.jsonl")
    finally:
        ours.kill()
        os.killpg(stock.pid, signal.SIGKILL)


def essence(answer):
    """Without ids, times and cache hits, and with log-probabilities to two decimals."""
    text = json.dumps(
        [[choice.model_dump() for choice in answer.choices], answer.usage.prompt_tokens, answer.usage.completion_tokens]
    )
    return json.loads(re.sub(r"chatcmpl-tool-\w+", "", text), parse_float=lambda number: round(float(number), 2))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stop": [" the", "."], "max_tokens": 30},
        {"logprobs": 2},
        {"temperature": 0.9, "top_p": 0.9, "seed": 7, "n": 2, "presence_penalty": 0.5},
        {"prompt": ["The sky is", "Two and two make"], "echo": True},
        {"prompt": [504, 3575, 282]},
    ],
)
def test_completions_equal_stock_vllm_s(servers, options):
    request = {"model": SMALL_MODEL, "prompt": STORY, "max_tokens": 6, "temperature": 0, **options}
    ours, stock = (essence(client.completions.create(**request)) for client in servers.clients)
    assert ours == stock


@pytest.mark.parametrize(
    "options",
    [
        {"logprobs": True, "top_logprobs": 2},
        {
            "tools": [{"type": "function", "function": TOOL}],
            "tool_choice": {"type": "function", "function": {"name": "paint"}},
        },
        {"response_format": {"type": "json_schema", "json_schema": {"name": "paint", "schema": TOOL["parameters"]}}},
    ],
)
def test_chat_equals_stock_vllm_s(servers, options):
    request = {"model": SMALL_MODEL, "messages": CHAT, "max_tokens": 14, "temperature": 0, **options}
    ours, stock = (essence(client.chat.completions.create(**request)) for client in servers.clients)
    assert ours == stock


def test_a_stream_adds_up_to_the_whole_answer_and_reports_cached_tokens(servers):
    request = {
        "model": SMALL_MODEL,
        "messages": [{"role": "user", "content": STORY}],
        "max_tokens": 8,
        "temperature": 0,
    }
    whole = servers.clients[0].chat.completions.create(**request)
    *chunks, last = servers.clients[0].chat.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    )
    assert len(chunks) > 4
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.choices[0].message.content
    assert last.usage.prompt_tokens_details.cached_tokens > 100
    salted = servers.clients[0].chat.completions.create(**request, extra_body={"cache_salt": "tenant"})
    assert salted.usage.prompt_tokens_details.cached_tokens == 0


def test_a_workload_s_chat_gets_the_ids_that_vllm_s_server_makes(servers, tokenizer):
    messages = [{"role": "system", "content": "Hi 12345"}, *CHAT, {"role": "assistant", "content": "Red"}, *CHAT]
    _, answer = get(f"{servers.stock}/tokenize", data=json.dumps({"messages": messages}).encode())
    assert tokenizer.tokenize([Chat(messages)], [None], once=True)[0].tolist() == json.loads(answer)["tokens"]


def test_the_exported_values_are_in_force_in_stock_vllm(servers):
    steps = json.loads(get(f"{servers.stock}/server_info?config_format=json")[1])["vllm_config"]["scheduler_config"]
    names = ("max_num_scheduled_tokens", "max_num_active_seqs", "max_num_batched_tokens", "max_num_seqs")
    assert [steps[name] for name in names] == [96, 7, 2048, 256]


@pytest.mark.parametrize(
    "change", [{"temperature": -1}, {"prompt": "cat " * 3000}, {"model": "other"}, {"prompt": ""}, {"prompt": [10**7]}]
)
def test_errors_equal_stock_vllm_s(servers, change):
    body = json.dumps({"model": SMALL_MODEL, "prompt": "a", **change}).encode()
    ours, stock = (get(f"{url}/v1/completions", data=body) for url in (servers.ours, servers.stock))
    assert ours[0] == stock[0] >= 400
    assert json.loads(ours[1])["error"]["message"][:60] == json.loads(stock[1])["error"]["message"][:60]


@pytest.mark.parametrize("field", [{"temprature": 1}, {"kv_transfer_params": {"a": 1}}, {"prompt_logprobs": 1}])
def test_what_is_not_supported_is_refused_by_name(servers, field):
    status, answer = get(f"{servers.ours}/v1/completions", data=json.dumps({"prompt": "a", **field}).encode())
    assert status == 400 and next(iter(field)) in answer


def test_the_key_guards_every_route_but_health(servers):
    assert [get(servers.ours + path, "wrong")[0] for path in ("/health", "/metrics", "/v1/models", "/other")] == [
        200,
        401,
        401,
        401,
    ]
    assert [model.id for model in servers.clients[0].models.list()] == [SMALL_MODEL]


def test_another_address_needs_a_key():
    assert "set FLAMETUNE_API_KEY" in flametune("serve", "tiny", "--headless", "--host", "0.0.0.0", status=2).stderr


async def test_a_full_queue_and_a_large_body_are_refused_and_leaving_frees_the_place(servers):
    async def chunks():
        for _ in range(9):
            yield b" " * 2**16

    url, long = (
        f"{servers.ours}/v1/completions",
        {"prompt": "a", "max_tokens": 2000, "ignore_eos": True, "stream": True},
    )
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {KEY}"}) as session:
        for body in (b" " * 600_000, chunks()):
            async with session.post(url, data=body) as refused:
                assert refused.status == 413
        streams = [await session.post(url, json=long) for _ in range(7)]
        assert [stream.status for stream in streams] == [200] * 6 + [429]
        await asyncio.to_thread(
            wait_for, lambda: 'reading="running",shard="0"} 6.0' in get(f"{servers.ours}/metrics")[1]
        )
        for stream in streams:
            stream.close()
    wait_for(lambda: 'reading="running",shard="0"} 0.0' in get(f"{servers.ours}/metrics")[1], 10)


def test_a_dying_engine_ends_a_begun_stream_with_an_error_and_retries_the_rest(servers):
    request = {"model": SMALL_MODEL, "prompt": "a", "extra_body": {"ignore_eos": True}}
    stream = servers.clients[0].completions.create(**request, max_tokens=2000, stream=True)
    next(stream)
    next(
        one for one in psutil.Process(servers.process.pid).children(recursive=True) if "EngineCore" in one.name()
    ).kill()
    assert servers.clients[0].completions.create(**request, max_tokens=3).usage.completion_tokens == 3
    with pytest.raises(openai.APIError, match="shard failed"):
        list(stream)


def test_sigterm_drains_and_the_capture_is_a_workload_without_text(servers):
    processes = psutil.Process(servers.process.pid).children(recursive=True)
    stream = servers.clients[0].completions.create(
        model=SMALL_MODEL, prompt=STORY, max_tokens=30, stream=True, extra_body={"ignore_eos": True}
    )
    next(stream)
    servers.process.terminate()
    assert list(stream)[-1].choices[0].finish_reason == "length"
    assert servers.process.wait(30) == 0 and gone(processes)
    assert "cat" not in servers.trace.read_text()
    found = json.loads(flametune("inspect", "reuse", *sets(file=servers.trace, arrival="trace"), "--json").stdout)
    assert found["requests"] == len(servers.trace.read_text().splitlines()) and found["prompt_tokens"] > 0
