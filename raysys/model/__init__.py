"""FilterLLM's mathematics: prompt, encoder, head, user vocabulary and losses."""
