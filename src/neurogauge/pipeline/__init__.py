"""Jobs of several steps, and the gates on their results."""
