"""A small project that ships with the package, to show what an audit finds."""
