"""Readers that turn files and Python objects into a stream of batches."""
