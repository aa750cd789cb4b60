"""The user's ``with model:`` block. Nothing here imports PyMC: without it there is no block."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def outside_model_block() -> Iterator[Any]:
    """Give the enclosing `pm.Model`, if any, and hide it: a new model would become part of it."""
    manager = getattr(sys.modules.get("pymc.model.core"), "MODEL_MANAGER", None)
    if manager is None:
        yield None
        return
    enclosing, stack = manager.current_context, manager.active_contexts
    manager.active_contexts = []
    try:
        yield enclosing
    finally:
        manager.active_contexts = stack
