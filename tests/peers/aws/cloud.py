"""Runs moto, which here also lets a listener become one of UDP, as AWS does."""

import importlib
from typing import Any

backend = importlib.import_module("moto.elbv2.models").ELBv2Backend
modify_listener = backend.modify_listener


def modify_any_listener(
    self: Any, arn: str, port: Any, protocol: str | None, *rest: Any
) -> Any:
    listener = modify_listener(self, arn, port, None, *rest)
    listener.protocol = protocol or listener.protocol
    return listener


backend.modify_listener = modify_any_listener
importlib.import_module("moto.server").main()
