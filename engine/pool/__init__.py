"""Starts, feeds and stops shards."""
