"""What our shard changes inside vLLM, and what it leaves alone."""

import os
from types import SimpleNamespace

import pytest

from flametune.engine import api
from flametune.engine.devices.dials import Dials
from flametune.engine.errors import InputError
from flametune.engine.model.reading import vllm_here
from flametune.engine.pool.knobs import Knobs
from flametune.engine.settings.knobs import Tuning
from flametune.engine.settings.schema import PoolSettings
from flametune.engine.shard import live_scheduler
from flametune.engine.wire.messages import Ready
from support import ROOT


async def test_switched_off_features_stay_off_and_a_reset_reaches_the_connector(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")]))
    connector = {
        "kv_connector": "NotingConnector",
        "kv_connector_module_path": "kv_connector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"note": str(tmp_path / "reset")},
    }
    options = {"enable_prefix_caching": False, "enable_chunked_prefill": False, "kv_transfer_config": connector}
    options["worker_extension_cls"] = "kv_connector.NoHandshake"
    work = {"device": "emulated", "shards": 1, "documents": 2, "document_tokens": 20_000, "output_tokens": 2}
    async with api.open_pool(api.load_preset("reuse", work | {"pool.vllm": options})) as pool:
        summary = await pool.burst()
        assert (summary.completed, summary.cached_tokens, summary.tuning["token_budget"]) == (8, 0, None)
        with pytest.raises(InputError, match="token_budget cannot be turned"):
            pool.tune(token_budget=2048)
    assert (tmp_path / "reset").exists()


class OwnScheduler:
    """A model's own scheduler, with the cap that a draft model leaves."""

    max_num_scheduled_tokens, max_num_running_reqs, max_num_active_reqs, prefill_chunk_alignment = 8192, 256, 40, 1000

    def __init__(self, vllm_config):
        self.scheduler_config = vllm_config.scheduler_config

    def schedule(self):
        raise NotImplementedError


def test_a_model_keeps_its_own_scheduler_and_the_knobs_stay_within_what_it_allows(monkeypatch, tmp_path):
    monkeypatch.setenv(live_scheduler.OWN_SCHEDULER, "own")
    monkeypatch.setenv("FLAMETUNE_DIALS", str(tmp_path / "dials"))
    steps = SimpleNamespace(enable_chunked_prefill=True)
    steps.get_scheduler_cls = lambda: {"own": OwnScheduler}[steps.scheduler_cls]
    assert isinstance(live_scheduler.make_scheduler(vllm_config=SimpleNamespace(scheduler_config=steps)), OwnScheduler)

    dials, knobs = Dials.open(), Knobs(PoolSettings())
    ranges = {"token_budget": (dials.least_token_budget, dials.most_token_budget), "max_seqs": (1, dials.most_seqs)}
    knobs.learn(Ready(limits={"token_budget_limit": 8192, "max_seqs_limit": 256}, ranges=ranges))
    for wanted in (Tuning(token_budget=256), Tuning(token_budget=256, max_seqs=256)):
        assert (knobs.in_force(wanted).token_budget, knobs.in_force(wanted).max_seqs) == (1256, 40)


def test_vllm_builds_two_outputs_for_a_request_that_is_not_streamed():
    with vllm_here():
        from vllm import SamplingParams
        from vllm.v1.engine import EngineCoreOutput, EngineCoreRequest, FinishReason
        from vllm.v1.engine.output_processor import OutputProcessor

        from flametune.engine.shard.server import report_first_and_last

    report_first_and_last(params := SamplingParams(max_tokens=48))
    unused = dict.fromkeys(["mm_features", "pooling_params", "lora_request", "cache_salt", "data_parallel_rank"])
    request = EngineCoreRequest(
        request_id="r", external_req_id="r", prompt_token_ids=[1], sampling_params=params, arrival_time=0, **unused
    )
    processor = OutputProcessor(None, collect_stats=False)
    processor.add_request(request, None)
    steps = [
        EngineCoreOutput(request_id="r", new_token_ids=[7], finish_reason=FinishReason.LENGTH if n == 47 else None)
        for n in range(48)
    ]
    outputs = [output for step in steps for output in processor.process_outputs([step]).request_outputs]
    assert [len(output.outputs[0].token_ids) for output in outputs] == [1, 47]
