"""A KV connector that holds nothing, and notes in a file when vLLM resets it."""

from pathlib import Path

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorMetadata


def nothing(*_, **__):
    return None


class NotingConnector(KVConnectorBase_V1):
    start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = update_state_after_alloc = nothing

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        return 0, False

    def build_connector_meta(self, scheduler_output):
        return KVConnectorMetadata()

    def reset_cache(self):
        Path(self._kv_transfer_config.kv_connector_extra_config["note"]).touch()
        return True


class NoHandshake:
    """What vLLM asks of a worker once it has a connector."""

    get_kv_connector_handshake_metadata = nothing
