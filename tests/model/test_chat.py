"""Our ids for a chat, against those of vLLM's own /tokenize route, for each of its renderers."""

import json
import shutil
from importlib import resources

import pytest
from transformers import AutoTokenizer

from flametune.engine.model.reading import read_model, vllm_here
from flametune.engine.model.shape import SMALL_MODEL
from flametune.engine.model.tokenizer import Chat, Tokenizer
from models import inspect_in_this_process, model_folder

TOOL = {
    "type": "function",
    "function": {
        "name": "paint",
        "description": "Paints a wall.",
        "parameters": {"type": "object", "properties": {"colour": {"type": "string"}}, "required": ["colour"]},
    },
}
CALL = {"id": "abcdef123", "type": "function", "function": {"name": "paint", "arguments": '{"colour": "réd"}'}}
PARTS = [{"type": "text", "text": "Name a colour."}, {"type": "text", "text": "Be brief, 12345."}]
CHATS = [
    Chat([{"role": "user", "content": "Hello 你好 " * 300}]),
    Chat([{"role": "system", "content": "Be kind."}, {"role": "user", "content": PARTS}]),
    Chat([{"role": "user", "content": "Paint it."}], [TOOL]),
    Chat(
        [
            {"role": "user", "content": "Paint it."},
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": CALL["id"], "content": "done"},
        ],
        [TOOL],
    ),
]
TEMPLATE = (
    "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }} {{ m.content }} "
    "{{ m.tool_calls | default([]) | tojson }}<|im_end|>{% endfor %}{% if not enable_thinking %}no thoughts{% endif %}"
)
# qwen4, kimi_k3 and ergo need their models' own tokenizers, and cohere a package of its own.
MODES = ["deepseek_v32", "deepseek_v4", "deepseek_v41", "hy_v4"]


def ours(tokenizer, chat):
    [ids] = tokenizer.tokenize([chat], [None], once=True)
    return ids if isinstance(ids, str) else ids.tolist()


async def stock_ids(flags):
    with vllm_here():
        import httpx
        from fastapi import FastAPI
        from vllm.entrypoints.launchers.render.app_state import init_render_app_state
        from vllm.entrypoints.scale_out.render.api_router import router as render_routes
        from vllm.entrypoints.serve.tokenize.api_router import router as tokenize_routes

    arguments, config = read_model(tuple(flags))
    app = FastAPI()
    for routes in (tokenize_routes, render_routes):
        app.include_router(routes)
    await init_render_app_state(config, app.state, arguments)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://stock") as client:
        asked = [
            await client.post("/tokenize", json={"messages": one.messages, "tools": one.tools}) for one in CHATS[:-1]
        ]
        # /tokenize fails on earlier tool calls under some renderers, so the route that renders a chat answers that.
        rendered = await client.post(
            "/v1/chat/completions/render", json=CHATS[-1].body() | {"max_completion_tokens": 1}
        )
    return [*(answer.json()["tokens"] for answer in asked), rendered.json()["token_ids"]]


async def agreed_ids(model, tokenizer, *more):
    inspect_in_this_process()
    flags = [str(model), f"--tokenizer={tokenizer}", *more]
    expected = await stock_ids(flags)
    loaded = Tokenizer(str(tokenizer), flags, through_vllm=True)
    assert [ours(loaded, chat) for chat in CHATS] == expected
    return expected


async def test_a_template_gets_the_tools_and_the_server_s_options(tmp_path):
    model, template = model_folder(tmp_path, "llama"), f"--chat-template={TEMPLATE}"
    plain = await agreed_ids(model, SMALL_MODEL, template)
    thinking = await agreed_ids(
        model, SMALL_MODEL, template, '--default-chat-template-kwargs={"enable_thinking": true}'
    )
    assert all(len(one) < len(other) for one, other in zip(thinking, plain, strict=True))


async def test_mistral_with_only_tekken_json(tmp_path):
    model = model_folder(tmp_path, "mistral")
    (model / "consolidated.safetensors").touch()
    shutil.copy(resources.files("mistral_common") / "data/tekken_240911.json", model / "tekken.json")
    ids = await agreed_ids(model, model)
    assert [chat[0] for chat in ids] == [1] * len(CHATS)


async def test_gpt_oss_is_rendered_by_harmony(tmp_path):
    ids = await agreed_ids(model_folder(tmp_path, "gpt-oss"), SMALL_MODEL)
    assert all(chat[0] == 200006 for chat in ids)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("options", [{}, {"thinking": True}], ids=["plain", "thinking"])
async def test_the_renderers_that_are_written_in_python(tmp_path, mode, options):
    given = [f"--tokenizer-mode={mode}", f"--default-chat-template-kwargs={json.dumps(options)}"]
    await agreed_ids(model_folder(tmp_path, "llama"), SMALL_MODEL, *given)


async def test_inkling(tmp_path):
    with vllm_here():
        from vllm.renderers.inkling import SPECIAL_TOKEN_SPELLINGS

    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
    tokenizer.add_tokens([spellings[0] for spellings in SPECIAL_TOKEN_SPELLINGS.values()], special_tokens=True)
    tokenizer.save_pretrained(model := model_folder(tmp_path, "llama", vocab_size=50_000))
    await agreed_ids(model, model, "--tokenizer-mode=inkling")
