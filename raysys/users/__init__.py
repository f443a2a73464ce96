"""What a model knows of its users, by shard: their ids, histories and vectors."""
