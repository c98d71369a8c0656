"""What does it show? One decision, one state, or a comparison."""
