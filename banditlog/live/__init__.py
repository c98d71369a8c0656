"""Live runs: real decisions, and rewards that come later."""
