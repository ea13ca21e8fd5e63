"""From the text of `--model` to a network with its weights and its publisher's preprocessing."""
