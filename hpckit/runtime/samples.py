"""Works out which batches went into a step from those that DataLoaders handed out, or that went into the model.

Counting at the loader alone would be wrong: frameworks read ahead, and validation loaders run between steps.
"""

from __future__ import annotations

import itertools
import weakref
from collections import deque
from typing import Any, NamedTuple

from .environment import world_size

_LONGEST_BACKLOG = 4096
_MAX_LOADERS = 64


class Batch(NamedTuple):
    size: int | None
    sample: list[Any]  # of its elements, for a fingerprint; empty after the first few steps


class StepData(NamedTuple):
    samples: int | None
    from_loaders: list[Any]
    into_model: list[Any]


class _Feed:
    """One pass of one loader."""

    def __init__(self, iterator: object) -> None:
        self.iterator = weakref.ref(iterator)
        self.requested: deque[int] = deque(maxlen=_LONGEST_BACKLOG)  # workers are asked long before they answer
        self.waiting: deque[Batch] = deque(maxlen=_LONGEST_BACKLOG)  # handed out, not yet trained on
        self.read_ahead: int | None = None  # batches left over after a step; None until it has fed one
        self.exhausted = False
        self.with_gradients = True

    def looks_like_training(self) -> bool:
        if self.read_ahead is not None:
            return bool(self.waiting) or not self.exhausted
        return self.with_gradients and not self.exhausted and self.iterator() is not None

    def take(self, backward_calls: int, samples: int) -> list[Batch]:
        """`samples` is how many the step is known to have had, or 0."""
        totals = itertools.accumulate(batch.size or 0 for batch in self.waiting) if samples else ()
        count = max(backward_calls, sum(total <= samples for total in totals))
        if self.read_ahead is not None:  # several batches can go into one backward call
            count = max(count, len(self.waiting) - self.read_ahead)
        taken = [self.waiting.popleft() for _ in range(min(count, len(self.waiting)))]
        self.read_ahead = len(self.waiting)
        return taken


class SampleCounter:
    def __init__(self) -> None:
        self._feeds: weakref.WeakKeyDictionary[Any, _Feed] = weakref.WeakKeyDictionary()
        self._touched: list[_Feed] = []  # since the last step, the latest last
        self._candidates: list[_Feed] = []  # of the last step
        self._latest: _Feed | None = None  # spares most look-ups in `_feeds`
        self._forwarded: int | None = None
        self._model_samples: list[Any] = []
        self._into_model = 0

    def restarted(self, iterator: object) -> None:
        self._feeds.pop(iterator, None)
        self._latest = None

    def requested(self, iterator: object, size: int) -> None:
        self._feed(iterator).requested.append(size)

    def fetched(self, iterator: object, batch: Batch, with_gradients: bool) -> None:
        feed = self._touch(iterator)
        feed.waiting.append(Batch(feed.requested.popleft(), batch.sample) if feed.requested else batch)
        feed.with_gradients = with_gradients

    def exhausted(self, iterator: object) -> None:
        self._touch(iterator).exhausted = True

    def forwarded(self, batch: Batch) -> None:
        self._forwarded = batch.size
        self._model_samples += batch.sample

    def back_propagated(self) -> None:
        self._into_model += self._forwarded or 0
        self._forwarded = None

    def another_optimizer_stepped(self) -> None:
        """What went into the model for it is not the first optimizer's."""
        self._into_model = 0

    def take(self, backward_calls: int, in_pipeline: bool = False) -> StepData:
        """The data of the step that has just ended. A pipeline's schedule gets all of it at once, however loaded."""
        into_model, model_samples = self._into_model, self._model_samples
        self._into_model, self._model_samples = 0, []
        loaded, loader_samples = 0, []
        for batch in self._take_batches(backward_calls or 1, into_model if in_pipeline else 0):
            if batch.size is None:
                loaded = 0
                break
            loaded += batch.size
            loader_samples += batch.sample
        # A loader may yield the global batch, of which each rank takes its slice.
        if not loaded or (0 < into_model < loaded and abs(loaded / world_size() - into_model) < 1):
            return StepData(into_model or None, [], model_samples)
        return StepData(loaded, loader_samples, model_samples)

    def _take_batches(self, backward_calls: int, samples: int) -> list[Batch]:
        if self._touched == self._candidates and len(self._touched) == 1 == len(self._touched[0].waiting):
            feed = self._touched.pop()  # the usual step, and worth a short cut: the same loader gave one batch
            feed.read_ahead = 0
            return [feed.waiting.pop()]
        feeds = [feed for feed in self._touched if feed.looks_like_training()]
        if not feeds and self._touched:  # `next(iter(loader))`, or a pass that was read to its end in advance
            last = self._touched[-1]
            feeds = [last] if last.with_gradients and len(last.waiting) <= backward_calls else []
        feeds = self._without_visitors(feeds)
        batches = [batch for feed in feeds for batch in feed.take(backward_calls, samples)]
        self._touched = [feed for feed in feeds if feed.waiting]
        return batches

    def _without_visitors(self, feeds: list[_Feed]) -> list[_Feed]:
        """A loader that joins in for one step only is validating, as with `next(validation)` every so often."""
        before, self._candidates = self._candidates, feeds
        if not before or len(feeds) <= len(before):
            return feeds
        kept = [feed for feed in feeds if feed in before] or feeds[-len(before) :]
        for feed in feeds:
            if feed not in kept:
                feed.waiting.clear()
        return kept

    def _feed(self, iterator: object) -> _Feed:
        if self._latest is not None and self._latest.iterator() is iterator:
            return self._latest
        feed = self._feeds.get(iterator)
        if feed is None:
            feed = self._feeds[iterator] = _Feed(iterator)
        self._latest = feed
        return feed

    def _touch(self, iterator: object) -> _Feed:
        feed = self._feed(iterator)
        if feed in self._touched:
            self._touched.remove(feed)
        self._touched.append(feed)
        del self._touched[:-_MAX_LOADERS]
        return feed
