"""Writing a log: simulations, studies and live runs."""
