"""Run a model on a batch: on its device, in evaluation mode, and observed if it can be."""
