"""Bursts, steps, comparisons, searches and recordings."""
