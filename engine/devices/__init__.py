"""Cards and their readings, and what an engine needs in order to start on them."""
