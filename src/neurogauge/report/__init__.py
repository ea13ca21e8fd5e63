"""Results, drawn for people. Renderers read results and compute nothing."""
