"""What deploy/ describes, run for real. `cargo xtask deploy` starts it, in namespaces of its own.

$DIST is the output of `cargo xtask dist`.
"""
