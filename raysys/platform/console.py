"""Where messages for the user go."""

from rich.console import Console


def messages(quiet: bool = False) -> Console:
    """Standard error, where users' ids and paths are never read as markup."""
    return Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
