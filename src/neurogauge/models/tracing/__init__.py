"""Find a network's layers and outputs by watching the calls that it makes."""
