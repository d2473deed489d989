"""Real systems on three Millrace nodes. `cargo xtask compat NAME` runs one of these examples.

Each starts what it needs, kills a node while data flows, and checks its result. `harness` has what
they share, and `poms` pins their jars. docs/ecosystem.md describes them.
"""
