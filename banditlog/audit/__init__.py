"""Is it true? Replays, anchors and checks of the file."""
