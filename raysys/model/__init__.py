"""A trained model: its folder, what is loaded from it, and its verbs."""
