"""Changes to images: mutations, which keep the label, and attacks."""
