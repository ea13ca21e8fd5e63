"""Errors, files, progress and other services that know nothing of models."""
