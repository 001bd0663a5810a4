"""Turns settings into the stock `vllm serve` command lines that match them."""

import contextlib
import shlex
from dataclasses import replace

from msgspec import structs

from flametune.engine.devices.cards import visible_cards
from flametune.engine.devices.plugin.profiles import CPU_KV_BYTES, Profile
from flametune.engine.devices.toolkit import toolkit_variables
from flametune.engine.errors import InputError
from flametune.engine.model.reading import read_model, vllm_here
from flametune.engine.model.shape import LLAMA_8B, LLAMA_SHAPE
from flametune.engine.pool.plan import Plan, imagine_plan
from flametune.engine.settings.knobs import KNOBS
from flametune.engine.settings.schema import Preset
from flametune.engine.variables import DEVICE, PROFILE

# The flags that equal a live value. Lowering the limits instead would also change memory and CUDA graphs.
FLAGS = {"token_budget": "max_num_scheduled_tokens", "max_seqs": "max_num_active_seqs"}
FIRST_PORT = 8000


def export_commands(preset: Preset) -> str:
    """A shell script: comments, and one line for each shard."""
    pool, tuning = preset.settings.pool, preset.settings.tuning
    plan, card = imagine_plan(pool)
    plan = replace(plan, uses=(preset.settings,))
    if plan.cards > 1:
        _check_heads(plan)
    options = {
        # Our default context is for measuring. A server gets the model's own, as far as its KV cache holds that.
        "max_model_len": pool.max_model_len or "auto",
        **_raised_limits(plan, card),
        **{flag: getattr(tuning, knob) for knob, flag in FLAGS.items()},
    }
    lines = ["# " + "".join(c if c.isprintable() else " " for c in note) for note in _notes(preset, plan)]
    for index in range(plan.shards):
        variables = [f"{name}={shlex.quote(value)}" for name, value in _variables(plan, index).items()]
        words = ["vllm", "serve", *plan.flags(**options, host="127.0.0.1", port=FIRST_PORT + index)]
        lines.append(" ".join([*variables, shlex.join(words), "&"]))
    return "\n".join([*lines, "wait"])


def _notes(preset: Preset, plan: Plan) -> list[str]:
    notes = [f"Preset {preset.name}: one stock server for each shard."]
    if preset.found_on:
        notes.append(f"These settings were found on {preset.found_on}.")
    if plan.emulated:
        notes.append("These lines run on the EMULATED device. For real cards, add: --set pool.device=gpu")
    notes.append("Only `flametune serve` can apply these knobs:")
    tuning = preset.settings.tuning
    return notes + [
        f"  {name} = {knob.show(getattr(tuning, name))}" for name, knob in KNOBS.items() if name not in FLAGS
    ]


def _variables(plan: Plan, index: int) -> dict[str, str]:
    variables = {"VLLM_NO_USAGE_STATS": "1"}
    if plan.device != "gpu":
        return variables | {DEVICE: plan.device, PROFILE: plan.settings.profile, "VLLM_HOST_IP": "127.0.0.1"}
    here = [card.uuid for card in visible_cards()]
    numbers = range(index * plan.cards, (index + 1) * plan.cards)
    if len(here) < plan.shards * plan.cards:
        return variables | {"CUDA_VISIBLE_DEVICES": ",".join(map(str, numbers))}
    # Lines for this machine's cards get its compiler too. Whoever finds `vllm` on the PATH finds `ninja` beside it.
    compiler = {name: value for name, value in toolkit_variables().items() if name != "PATH"}
    return variables | {"CUDA_VISIBLE_DEVICES": ",".join(here[number] for number in numbers)} | compiler


def _check_heads(plan: Plan) -> None:
    """The lines may be for a machine that can read a model which this one cannot."""
    with contextlib.suppress(InputError):
        plan = replace(plan, shape=plan.read_shape())
    plan.check_heads()


def _raised_limits(plan: Plan, card: Profile) -> dict[str, int]:
    """vLLM picks the limits, unless a knob is set above its choice for the card."""
    pool = plan.settings
    if not any(wanted and not getattr(pool, limit) for limit, wanted in plan.at_least.items()):
        return {}
    # Its choice rests on the card and these few settings, so the bundled shape can stand in for the model.
    deciding = {name: pool.vllm[name] for name in ("performance_mode", "enable_chunked_prefill") if name in pool.vllm}
    stand_in = replace(plan, settings=structs.replace(pool, vllm=deciding), model=LLAMA_SHAPE, tokenizer=LLAMA_SHAPE)
    arguments, _ = read_model(tuple(stand_in.flags(max_model_len=min(plan.context, LLAMA_8B.context))))
    with vllm_here():
        from vllm.engine.arg_utils import AsyncEngineArgs

        from flametune.engine.devices.plugin.platforms import ReadingPlatform
        from flametune.engine.model.arguments import raised_limits

        ReadingPlatform.card = replace(card, memory=CPU_KV_BYTES) if plan.device == "cpu" else card
        return raised_limits(AsyncEngineArgs.from_cli_args(arguments), plan.at_least)
