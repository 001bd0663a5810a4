"""Presets and knobs."""
