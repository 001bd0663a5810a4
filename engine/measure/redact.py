"""Hides passwords, keys and tokens in what is about to be recorded."""

import json
import re
from typing import Any

HIDDEN = "<hidden>"
# Text under a name with one of these words is secret. Numbers are not, as in `eos_token_id`.
SECRET_WORDS = {"auth", "bearer", "env", "header", "headers", "jwt", "key", "keys", "pass", "pat", "pwd", "sas", "sig"}
SECRET_ENDINGS = ("token", "key", "authorization", "cookie", "cookies", "signature")
# Under a name with one of these, numbers are secret too.
ALWAYS_SECRET = re.compile(r"passw|passphrase|secret|credential", re.IGNORECASE)
SECRETS_IN_TEXT = (
    # A URL's user and password, with or without a scheme; then its query and fragment.
    (re.compile(r"(?<=://)\S*@"), f"{HIDDEN}@"),
    (re.compile(r"(?<!\S)[^\s:/@=]+:(?!//)\S*@"), f"{HIDDEN}@"),
    (re.compile(r"(://[^\s?#]*[?#])\S+"), rf"\1{HIDDEN}"),
    (re.compile(r"\b(Bearer|Basic) [\w.~+/=-]{6,}"), rf"\1 {HIDDEN}"),
    (re.compile(r"\b(hf_[A-Za-z0-9]{20,}|sk-[\w-]{16,})"), HIDDEN),
)
ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]+)(=|: )([^\s;,&]+)")


def hide_in_text(text: str) -> str:
    for pattern, replacement in SECRETS_IN_TEXT:
        text = pattern.sub(replacement, text)
    return text


def hide_in_setting(key: str, value: Any) -> Any:
    """The value of a dotted key, such as `pool.address`, without its secrets."""
    if key == "pool.vllm":
        return _hide_nested("", value)
    if key.startswith("pool.vllm."):
        return _hide_nested(key.removeprefix("pool.vllm."), value)
    return hide_in_text(value) if isinstance(value, str) else value


def hide_in_preset(table: dict[str, Any]) -> dict[str, Any]:
    hidden = dict(table)
    if "pool" in table:
        hidden["pool"] = {name: hide_in_setting(f"pool.{name}", value) for name, value in table["pool"].items()}
    if "step" in table:
        hidden["step"] = [hide_in_preset(step) for step in table["step"]]
    return hidden


def _hide_nested(name: str, value: Any) -> Any:
    """Engine arguments are free in form, so a secret is known by its name or by its look."""
    if isinstance(value, bool):
        return value
    if ALWAYS_SECRET.search(name) or (_is_secret(name) and _holds_text(value)):
        return HIDDEN
    if isinstance(value, dict):
        return {key: _hide_nested(str(key), inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        # A list may be a command line, where a flag names the word after it.
        flags = ["", *(word if str(word).startswith("-") else "" for word in value)]
        return [_hide_nested(str(flag), inner) for flag, inner in zip(flags, value, strict=False)]
    return _hide_in_argument(value) if isinstance(value, str) else value


def _hide_in_argument(text: str) -> str:
    try:
        parsed = json.loads(text) if text.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        parsed = None
    if parsed is not None:
        hidden = _hide_nested("", parsed)
        return text if hidden == parsed else json.dumps(hidden)
    return ASSIGNMENT.sub(_hide_assigned, hide_in_text(text))


def _hide_assigned(found: re.Match[str]) -> str:
    name, sign, _ = found.groups()
    return name + sign + HIDDEN if ALWAYS_SECRET.search(name) or _is_secret(name) else found[0]


def _is_secret(name: str) -> bool:
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return any(word in SECRET_WORDS or word.endswith(SECRET_ENDINGS) for word in words)


def _holds_text(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_text, value.values()))
    return any(map(_holds_text, value)) if isinstance(value, list | tuple) else isinstance(value, str)
