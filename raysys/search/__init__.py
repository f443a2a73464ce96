"""Top-K over one shard of user vectors, and the merge of the shards' answers."""
