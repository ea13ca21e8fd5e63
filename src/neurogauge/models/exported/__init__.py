"""Models from other tools, as torch modules, so that the one observer sees into them."""
