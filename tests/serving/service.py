from contextlib import ExitStack

import raysys
from tests.serving.clients import Client


class Service:
    """A service that tests can stop and start again."""

    def __init__(self, model, **options):
        self.model, self.options, self.stack = model, options, ExitStack()

    def start(self):
        url = self.stack.enter_context(raysys.serve(self.model, port=0, **self.options))
        self.client = self.stack.enter_context(Client(url))
        return self.client

    def stop(self):
        self.stack.close()

    def restart(self):
        self.stop()
        return self.start()
