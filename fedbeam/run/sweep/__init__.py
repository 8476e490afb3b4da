"""Many runs at once. `runs.run_all` carries out any list of them, and `sweep.sweep` a grid."""
