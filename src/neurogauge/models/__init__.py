"""The Model wrapper, the observer that looks inside it, loaders and the zoo."""
