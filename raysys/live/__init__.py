"""The catalogue database: the items, events and removals that arrive while a model is served."""
