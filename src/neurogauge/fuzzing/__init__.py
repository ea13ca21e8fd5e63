"""Which small changes break the model: search, shrink, save and replay."""
