"""An OpenAI-compatible endpoint over the pool."""
