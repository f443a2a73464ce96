"""Joining or starting Ray, what a cluster has room for, and batch verbs spread over it."""
