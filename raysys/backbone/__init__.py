"""Collaborative user and item embeddings. Each worker fits its own users, and all hold the same items."""
