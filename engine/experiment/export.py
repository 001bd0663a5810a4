"""Turns settings into the stock `vllm serve` command lines that match them."""

import shlex

from flametune.engine.devices.cards import visible_cards
from flametune.engine.devices.plugin import DEVICE, PROFILE
from flametune.engine.devices.plugin.profiles import CPU_KV_BYTES, batch_limits
from flametune.engine.pool.plan import imagine_plan
from flametune.engine.settings.knobs import KNOBS
from flametune.engine.settings.schema import Preset

# The flags that equal a live value. Lowering the limits instead would also change memory and CUDA graphs.
FLAGS = {"token_budget": "max_num_scheduled_tokens", "max_seqs": "max_num_active_seqs"}
FIRST_PORT = 8000


def export_commands(preset: Preset) -> str:
    """A shell script: comments, and one line for each shard."""
    pool, tuning = preset.settings.pool, preset.settings.tuning
    plan, card = imagine_plan(pool, [tuning])
    cards = visible_cards() if plan.device == "gpu" else []
    limits = batch_limits(card.name, CPU_KV_BYTES if plan.device == "cpu" else card.memory, plan.at_least)
    budget = pool.token_budget_limit or limits["token_budget_limit"]
    options = {
        "max_num_batched_tokens": budget,
        "max_num_seqs": pool.max_seqs_limit or min(limits["max_seqs_limit"], budget),
        **{flag: getattr(tuning, knob) for knob, flag in FLAGS.items()},
    }
    if plan.device == "gpu":
        plan.model, plan.tokenizer = plan.name, pool.tokenizer or plan.name
    notes = [f"Preset {preset.name}: one stock server for each shard."]
    if preset.found_on:
        notes.append(f"These settings were found on {preset.found_on}.")
    if plan.emulated:
        notes.append("These lines run on the EMULATED device. For real cards, add: --set pool.device=gpu")
    notes.append("Only `flametune serve` can apply these knobs:")
    notes += [f"  {name} = {knob.show(getattr(tuning, name))}" for name, knob in KNOBS.items() if name not in FLAGS]
    lines = ["# " + "".join(c if c.isprintable() else " " for c in note) for note in notes]
    for index in range(plan.shards):
        variables = {"VLLM_NO_USAGE_STATS": "1"}
        if plan.device == "gpu":
            variables["CUDA_VISIBLE_DEVICES"] = cards[index].uuid if index < len(cards) else str(index)
        else:
            variables |= {DEVICE: plan.device, PROFILE: pool.profile, "VLLM_HOST_IP": "127.0.0.1"}
        words = ["vllm", "serve", *plan.flags(**options, host="127.0.0.1", port=FIRST_PORT + index)]
        lines.append(
            " ".join([*(f"{name}={shlex.quote(value)}" for name, value in variables.items()), shlex.join(words), "&"])
        )
    return "\n".join([*lines, "wait"])
