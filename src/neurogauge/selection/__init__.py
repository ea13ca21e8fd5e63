"""Which unlabelled inputs to label first."""
