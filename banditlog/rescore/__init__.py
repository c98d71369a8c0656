"""What if? The reward that another policy would have earned."""
