"""Reading a log: history, replay, audit, explanation, comparison and re-scoring."""
