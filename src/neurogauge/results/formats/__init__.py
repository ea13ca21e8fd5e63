"""Every stored format, written out key by key.

The classes in `results` may be renamed or reshaped freely. The keys here may only grow, and then
the format's number in `versions` rises.
"""
