"""What a request carries to every replica, so that all of its answer comes from one model and misses no write."""

from typing import NamedTuple

from raysys.live.state import ModelRef, State


class View(NamedTuple):
    model: ModelRef
    state: State  # as read after the request arrived; a replica that is behind it catches up first
