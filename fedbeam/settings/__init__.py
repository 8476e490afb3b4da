"""Typed settings. A field's name is its key in a TOML file and, with dashes, its flag."""
