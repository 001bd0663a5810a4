"""Device readings, and the vLLM platform of the emulated and cpu devices."""
