"""The map's model of evictions, held against the KV events that vLLM itself publishes."""

import asyncio
import random
import tempfile

import msgspec
import numpy as np
import zmq

from flametune.engine import api
from flametune.engine.schedule.tree import block_keys

LENGTH = 1024


async def test_the_map_agrees_with_vllm_s_kv_events():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, zmq.Context() as context, context.socket(zmq.SUB) as feed:
        publish = {"enable_kv_cache_events": True, "publisher": "zmq", "endpoint": f"ipc://{folder}/kv"}
        changes = {
            "device": "emulated",
            "shards": 1,
            "kv_gib": 2,
            "max_model_len": 4096,
            "pool.vllm.kv_events_config": publish,
        }
        async with api.open_pool(api.load_preset("reuse", changes)) as pool:
            feed.subscribe(b"")
            feed.connect(publish["endpoint"])
            await asyncio.sleep(0.5)
            draw, stored, verdicts = random.Random(1), {}, []
            for _ in range(120):
                await pool.generate([100 + draw.randrange(30)] * LENGTH + [draw.randrange(9000)], 2)
                while feed.poll(5):
                    for event in msgspec.msgpack.decode(feed.recv_multipart()[-1])[1]:
                        if event["type"] == "BlockStored":
                            stored |= dict.fromkeys(event["block_hashes"], event["token_ids"][0])
                        for removed in event["block_hashes"] if event["type"] == "BlockRemoved" else ():
                            stored.pop(removed, None)
                for token in range(100, 130):
                    believed = (
                        block_keys(np.full(64, token, np.int32).tobytes())[0] in pool.rig.pool.scheduler.root.children
                    )
                    verdicts.append((believed, list(stored.values()).count(token) == LENGTH // 64))
    assert 0.3 < sum(really for _, really in verdicts) / len(verdicts) < 0.6
    assert sum(believed != really for believed, really in verdicts) / len(verdicts) < 0.01
