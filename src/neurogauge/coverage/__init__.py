"""Profiles, and the criteria of DeepGauge and DeepXplore."""
