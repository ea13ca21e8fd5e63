"""Repair: further training, a guard against harm, and the evidence."""
