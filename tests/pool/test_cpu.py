"""A real model: its tokens must not depend on any knob, nor differ from stock vLLM's."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from flametune.engine import api
from flametune.engine.experiment.burst import run_burst
from flametune.engine.model.shape import SMALL_MODEL
from flametune.engine.settings.knobs import KNOBS
from flametune.engine.settings.overrides import override

WORK = {"documents": 2, "questions": 3, "document_tokens": 150, "output_tokens": 6}
ALL_OFF = {name: knob.off for name, knob in KNOBS.items()} | {"token_budget": 64, "max_seqs": 2}


async def test_outputs_equal_those_of_transformers_under_every_knob():
    texts, prompts = {}, {}

    def keep(step, flight):
        texts.setdefault(step, {})[flight.request.id] = flight.outcome.text
        prompts[flight.request.id] = flight.request.prompt

    async with api.open_pool(api.load_preset("tiny", WORK)) as pool:
        pool.rig.outputs, base = keep, pool.rig.settings
        settings = {"on": {}, "off": ALL_OFF, "zlib": {"compression": "zlib", "affinity": False, "token_budget": 100}}
        bursts = [await run_burst(pool.rig, override(base, change), name) for name, change in settings.items()]
    assert bursts[0].cached_tokens == 2 * 2 * 128 and not bursts[0].emulated
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype=torch.float32),
        AutoTokenizer.from_pretrained(SMALL_MODEL),
    )
    expected = {}
    for name, prompt in prompts.items():
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        output = model.generate(ids, max_new_tokens=6, do_sample=False, eos_token_id=None)
        expected[name] = tokenizer.decode(output[0, ids.shape[1] :], skip_special_tokens=True)
    assert texts == dict.fromkeys(settings, expected)
    assert len(set(expected.values())) > 1
