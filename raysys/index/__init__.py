"""The best rows for a query: by vector, exactly or through an index, and by words."""
