"""Placement, order and batching, as pure logic: no I/O, no clock and no vLLM."""
