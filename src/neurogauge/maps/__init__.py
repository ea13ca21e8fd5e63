"""Which feature maps are fragile, after DeepFeature."""
