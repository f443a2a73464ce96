"""Recommending to users that the model was not fitted on: retrieve, blend and, optionally, rerank."""
