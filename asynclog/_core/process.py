"""What happens to writers when the process ends. No signal handler is installed."""

from __future__ import annotations

import atexit
import concurrent.futures.thread  # noqa: F401 (its exit hook must be registered before ours)
import contextlib
import enum
import sys
import threading
from collections.abc import Callable


class Stage(enum.Enum):
    """How far the exit has got. After the last stage comes `sys.is_finalizing()`."""

    RUNNING = enum.auto()
    MAIN_THREAD_ENDED = enum.auto()  # executors still take work, which uploads need
    LAST_HOOK_RAN = enum.auto()  # nothing drains a queue later, so each write waits for its record


stage = Stage.RUNNING


def on_exit(drain: Callable[[], None]) -> Callable[[], None]:
    """Call `drain` as each stage begins. Returns the last hook."""

    def enter(new_stage: Stage) -> None:
        global stage
        stage = new_stage
        drain()

    def after_main_thread() -> None:
        # A multiprocessing worker leaves through `os._exit`, which skips `atexit`.
        multiprocessing = sys.modules.get("multiprocessing")
        is_worker = multiprocessing is not None and multiprocessing.parent_process() is not None
        enter(Stage.LAST_HOOK_RAN if is_worker else Stage.MAIN_THREAD_ENDED)

    with contextlib.suppress(AttributeError, RuntimeError):
        threading._register_atexit(after_main_thread)  # type: ignore[attr-defined]
    return atexit.register(lambda: enter(Stage.LAST_HOOK_RAN))
