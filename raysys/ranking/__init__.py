"""From audiences to recommendations: the catalogue, the signals about a user and an item, and their blend."""
