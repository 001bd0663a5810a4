"""Takes the place of vLLM's GPU worker, which is the one part that needs a card. It notes what it finds."""

import json
import os
import shutil
import threading
import time
from pathlib import Path
from types import SimpleNamespace

from vllm.platforms import current_platform
from vllm.utils import flashinfer
from vllm.v1.attention.selector import get_attn_backend
from vllm.v1.worker.utils import request_memory

from flametune.engine.devices.cards import visible_cards
from flametune.engine.devices.plugin.emulated import EmulatedWorker
from flametune.engine.model.shape import GIB

FOLDER = Path(os.environ["STAND_IN_FOLDER"])
LEFT_WHILE_ASLEEP = 2 * GIB


class StandInWorker(EmulatedWorker):
    def init_device(self):
        super().init_device()
        # vLLM would make it the current CUDA device.
        del self.device
        card = visible_cards()[self.local_rank]
        self._index = current_platform.device_id_to_physical_device_id(self.local_rank)
        self._free = int(card.memory("free"))
        snapshot = SimpleNamespace(total_memory=card.memory("total"), free_memory=self._free, device_=card.uuid)
        self._awake = self._held = min(request_memory(snapshot, self.cache_config), self._free)
        self._write_held()
        threading.Thread(target=self._keep_memory, daemon=True).start()
        found = {
            "pid": os.getpid(),
            "at": time.time(),
            "cuda": current_platform.is_cuda(),
            "card": self._index,
            "free_gib": self._free / GIB,
            "attention": get_attn_backend(self.shape.head_size, self.model_config.dtype, "auto").get_name(),
            "flashinfer": flashinfer.has_flashinfer(),
            "ninja": shutil.which("ninja"),
            "nvcc": flashinfer._flashinfer_nvcc_path(),
            "extensible": self.cache_config.enable_extensible_kv_cache,
        }
        (FOLDER / f"worker-{os.getpid()}.json").write_text(json.dumps(found))

    def determine_available_memory(self):
        weights = self.shape.weight_bytes // self.cards
        if self._awake < weights + GIB:
            raise RuntimeError("CUDA out of memory")
        return self._awake - weights

    def extensible_kv_cache_unsupported_reason(self):
        return None

    def extend_kv_cache(self, num_blocks):
        pass

    def set_kv_cache_reclaimable(self, reclaimable):
        pass

    def sleep(self, level=1):
        self._held = LEFT_WHILE_ASLEEP
        self._write_held()

    def wake_up(self, tags=None):
        if visible_cards()[self.local_rank].memory("free") < self._awake - self._held:
            raise RuntimeError("CUDA out of memory")
        self._held = self._awake
        self._write_held()

    def _write_held(self):
        draft = FOLDER / f"draft-{os.getpid()}"
        draft.write_text(str(self._held))
        draft.replace(FOLDER / f"card-{self._index}-{os.getpid()}")

    def _keep_memory(self):
        while True:
            (FOLDER / f"card-{self._index}-{os.getpid()}").touch()
            time.sleep(0.1)
