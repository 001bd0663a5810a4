"""What the pool needs to know about a model without loading its weights."""
