"""Many runs at once. `runs` is the core; `grid`, `table` and `plot` make `fedbeam sweep` of it."""
