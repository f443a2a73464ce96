"""What a model knows of its items: the catalogue, its filters, neighbours, and the placement of new items."""
