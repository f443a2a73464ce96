"""FilterLLM: the head, the user vocabulary and its losses, and audiences merged across shards."""
