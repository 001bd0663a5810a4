"""The environment variables through which flametune steers vLLM's processes."""

# Selects one of our platforms, and for the emulated one its card.
DEVICE = "FLAMETUNE_DEVICE"
PROFILE = "FLAMETUNE_PROFILE"

PRIVATE = {
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Without these, vLLM finds its address by opening a socket to a public one, and torch listens on it.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
