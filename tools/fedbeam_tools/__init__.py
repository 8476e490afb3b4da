"""The `fedbeam` command."""
