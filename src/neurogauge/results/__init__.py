"""What runs return: frozen dataclasses and their stored forms. Nothing here needs torch."""
