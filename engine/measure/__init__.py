"""The event stream, and the figures that are folded from it."""
