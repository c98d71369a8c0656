"""The one reader: from events to decisions with their rewards, and to the state at a step."""
