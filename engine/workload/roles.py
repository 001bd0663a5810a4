"""Where the usual logs and data sets keep each part of a request. Of several paths, the first that has a value wins."""

from typing import Annotated, Any

from msgspec import Meta

SAMPLING: dict[str, Any] = {
    "temperature": Annotated[float, Meta(ge=0)],
    "top_p": Annotated[float, Meta(gt=0, le=1)],
    "top_k": Annotated[int, Meta(ge=-1, lt=2**31)],
    "min_p": Annotated[float, Meta(ge=0, le=1)],
    "seed": Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)],
    "stop": str | list[str],
    "min_tokens": Annotated[int, Meta(ge=0, lt=2**31)],
    "presence_penalty": Annotated[float, Meta(ge=-2, le=2)],
    "frequency_penalty": Annotated[float, Meta(ge=-2, le=2)],
    "repetition_penalty": Annotated[float, Meta(gt=0)],
}
TEMPLATE_OPTIONS: dict[str, Any] = {
    "chat_template_kwargs": dict[str, Any],
    "reasoning_effort": str,
    "add_generation_prompt": bool,
    "continue_final_message": bool,
}

# Batch files, gateways, LiteLLM, Langfuse and aiperf each keep the request's body under a name of their own.
BODIES = "body request request.body params payload proxy_server_request input model_parameters extra"
RESPONSES = "response response.body output"


def _paths(names: str, inside: str = "") -> tuple[str, ...]:
    starts = ["", *(f"{parent}." for parent in inside.split())]
    return tuple(start + name for name in names.split() for start in starts)


def _in_body(names: str) -> tuple[str, ...]:
    extras = " ".join(f"extra_body.{name}" for name in names.split())
    return _paths(f"{names} {extras}", BODIES)


ROLES: dict[str, tuple[str, ...]] = {
    **{name: _in_body(name) for name in (*SAMPLING, *TEMPLATE_OPTIONS, "ignore_eos", "cache_salt")},
    "messages": _in_body("messages"),
    "conversation": _paths("conversations conversation"),
    "prompt": _in_body("prompt"),
    "token_ids": _in_body("prompt_token_ids token_ids input_ids"),
    "instruction": _paths("instruction question"),
    "context": _paths("context"),
    "history": _paths("history"),
    "text": _paths("text_input text texts"),
    "input": _paths("input", "body request request.body"),
    "turns": _paths("turns"),
    "requests": _paths("requests"),
    "system": _in_body("system system_prompt instructions"),
    "tools": _in_body("tools functions"),
    "stop": _in_body("stop stop_sequences"),
    "reasoning_effort": _in_body("reasoning_effort reasoning.effort"),
    "n": _in_body("n best_of"),
    "output_cap": _in_body("max_tokens max_completion_tokens max_output_tokens max_new_tokens"),
    "output_length": (
        *_paths("usage.completion_tokens usage.output_tokens", RESPONSES),
        *_paths("usage_details.output usage.output completion_tokens output_tokens output_length output_tokens_count"),
        *_paths("GeneratedTokens Response_tokens"),
    ),
    "reply": (
        *_paths("response.choices response.body.choices response.content response.output output.choices"),
        *_paths("response output completion answer reply"),
    ),
    "input_length": _paths("input_length"),
    "trace_length": _paths("ContextTokens Request_tokens"),
    "hash_ids": _paths("hash_ids"),
    "hash_id_scope": _paths("hash_id_scope"),
    "block_size": _paths("block_size"),
    "chat_id": _paths("chat_id"),
    "parent_chat_id": _paths("parent_chat_id"),
    "id": _paths("id custom_id request_id"),
    "timestamp": _paths("timestamp timestamp_ms start_time request.timestamp created_at created"),
    "session": _paths("session_id conversation_id", "request metadata"),
    "delay": _paths("delay delay_ms think_time"),
    "route": _paths("url request.url"),
    "call_type": _paths("call_type"),
    "observation": _paths("type"),
    "cache_hit": _paths("cache_hit"),
}

MEDIA = _in_body("image images image_url image_path audio audios video videos multi_modal_data prompt_embeds")
# These would change the server's work, and not every back end can be given them.
UNSUPPORTED = _in_body(
    "response_format text.format structured_outputs guided_json guided_regex guided_choice guided_grammar tool_choice "
    "function_call logprobs top_logprobs prompt_logprobs logit_bias bad_words allowed_token_ids stop_token_ids echo "
    "suffix use_beam_search truncate_prompt_tokens chat_template documents thinking previous_response_id priority"
)
