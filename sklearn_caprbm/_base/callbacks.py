"""scikit-learn's callbacks, as observers of training and of other long calls."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, process_routing

from .sklearn_private import ProgressBar, callback_management_context

_N_TICKS = 100


@contextmanager
def open_progress_bar(estimator: Any, method: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the estimator's `ProgressBar` by a fraction.

    Without one, it does nothing. Other callbacks expect training, and are skipped.
    """
    callbacks = getattr(estimator, "_skl_callbacks", ())
    bars = [callback for callback in callbacks if isinstance(callback, ProgressBar)]
    if not bars:
        yield lambda fraction: None
        return
    # A blank instance holds the context, so that concurrent calls share no state.
    owner = object.__new__(type(estimator)).set_callbacks(*bars)
    lock, progress = threading.Lock(), 0.0
    with callback_management_context(owner):
        context = owner._init_callback_context(method, max_subtasks=_N_TICKS)
        context.call_on_fit_task_begin(estimator=owner)

        def report_progress(fraction: float) -> None:
            nonlocal progress
            with lock:
                previous, progress = progress, min(progress + fraction * _N_TICKS, _N_TICKS)
                for _ in range(round(progress) - round(previous)):
                    tick = context.subcontext().call_on_fit_task_begin(estimator=owner)
                    tick.call_on_fit_task_end(estimator=owner)

        yield report_progress
        context.call_on_fit_task_end(estimator=owner)


def route_metadata(
    estimator: Any, method: str, params: dict[str, Any], **consumed: Any
) -> dict[str, Any]:
    """Return the metadata of a call of `method` for each hook of the callbacks.

    `consumed` are the arguments that the method also uses itself, and `params` the others.
    """
    is_routed = get_config()["enable_metadata_routing"]
    if is_routed and isinstance(estimator.get_metadata_routing(), MetadataRouter):
        provided = {name: value for name, value in consumed.items() if value is not None}
        return process_routing(estimator, method, **provided, **params).get("callback", {})
    if params:
        raise TypeError(
            f"{method} got the unexpected arguments {sorted(params)}. They are routed to "
            "callbacks, which needs enable_metadata_routing=True."
        )
    return estimator._get_manual_callback_params(consumed.get("sample_weight"))


class StageCallbacks:
    """Reports a call that fits other estimators in turn.

    `metadata` is the result of `route_metadata`.
    """

    def __init__(
        self,
        estimator: Any,
        method: str,
        n_stages: int,
        X: Any,
        y: Any,
        metadata: dict[str, Any],
    ) -> None:
        task = {"estimator": estimator, "X": X, "y": y}
        self._begin_arguments, self._end_arguments = (
            task | {"metadata": metadata.get(f"on_fit_task_{hook}")}
            for hook in ("begin", "end")
        )
        self.context = estimator._init_callback_context(method, max_subtasks=n_stages)
        self.context.call_on_fit_task_begin(**self._begin_arguments)

    @contextmanager
    def open_stage(self, name: str, inner: Any) -> Iterator[None]:
        """Open a stage, in which any `inner` estimator has the propagated callbacks."""
        stage = self.context.subcontext(name)
        with nullcontext() if inner is None else stage.propagate_callback_context(inner):
            stage.call_on_fit_task_begin(**self._begin_arguments)
            yield
            stage.call_on_fit_task_end(**self._end_arguments)

    def end(self) -> None:
        """Close the task of the whole call, once the estimator holds its result."""
        self.context.call_on_fit_task_end(
            **self._end_arguments, reconstruction_attributes=dict
        )


class EpochCallbacks:
    """Reports a call of `fit` or `partial_fit`, and its epochs, to the callbacks.

    `make_attributes` returns the fitted attributes for a state of training, and `metadata`
    is the result of `route_metadata`. With `stages`, the call is one of those stages.
    """

    def __init__(
        self,
        estimator: Any,
        method: str,
        X: Any,
        y: Any,
        metadata: dict[str, Any],
        make_attributes: Callable[[Any], dict[str, Any]],
        stages: StageCallbacks | None = None,
    ) -> None:
        self._method, self._make_attributes = method, make_attributes
        self._open_context = (
            stages.context.subcontext if stages else estimator._init_callback_context
        )
        self._task = {"estimator": estimator, "X": X, "y": y}
        self._begin_arguments, self._end_arguments = (
            {"metadata": metadata.get(f"on_fit_task_{hook}")} for hook in ("begin", "end")
        )

    def begin(self, n_epochs: int, get_snapshot: Callable[[], Any]) -> None:
        """Open the task of the whole call."""
        self._task["reconstruction_attributes"] = lambda: self._make_attributes(
            get_snapshot()
        )
        self._context = self._open_context(self._method, max_subtasks=n_epochs)
        self._context.call_on_fit_task_begin(**self._task, **self._begin_arguments)

    def begin_epoch(self) -> None:
        """Open the task of an epoch."""
        self._epoch_context = self._context.subcontext("epoch").call_on_fit_task_begin(
            **self._task, **self._begin_arguments
        )

    def end_epoch(self) -> bool:
        """Close the task of the epoch, and return whether a callback requests a stop."""
        return self._epoch_context.call_on_fit_task_end(**self._task, **self._end_arguments)

    def end(self) -> None:
        """Close the task of the whole call, once the estimator holds its result."""
        self._context.call_on_fit_task_end(
            **self._task | {"reconstruction_attributes": dict}, **self._end_arguments
        )
