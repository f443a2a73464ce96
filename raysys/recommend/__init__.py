"""The one recommender: from a context, through retrievers, signals and a scorer, to a list."""
