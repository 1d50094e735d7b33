"""Surveys the model's parameters now and then, and records those that training does not reach.

Each has to keep its values as well: that rules out master copies, moving averages and updates by hand.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ...recorder import recorder
from .cut_graph import Cut, StepTrace
from .modules import Layer, ModuleIndex
from .optimizers import parameters_of, updates_copies
from .readings import Readings

_SURVEY_EVERY = 37
_TENSORS_PER_INTERVAL = 200  # a larger model is surveyed less often
_MIN_STEPS = 8  # without a change
_MIN_ROUNDED_STEPS = 16
_MIN_ROUNDED_SHARE = 0.9
_MAX_ROUNDED = 32
_MAX_SUSPECTS = 512
_MAX_TRACES = 8
_MAX_NAMES = 8
_ELEMENTS = 32
_OUTSIDE, _ROUNDED = Cut("not-in-optimizer"), Cut("rounded-away")


class _Place(NamedTuple):
    parameter: Any
    layer: Layer
    name: str


class _Look(NamedTuple):
    """Snapshots of one parameter."""

    values: Any
    gradient: Any
    lr: Any


class _Suspect:
    def __init__(self, place: _Place, cut: Cut, step: int) -> None:
        self.name, self.elements, self.dtype = place.name, place.parameter.numel(), str(place.parameter.dtype)
        self.cut, self.step = cut, step
        self.looks: list[_Look] = []  # the first, and the latest
        self.is_confirmed = False


class ParameterWatch:
    def __init__(self, torch: Any, readings: Readings, modules: ModuleIndex) -> None:
        self._torch = torch
        self._readings = readings
        self._modules = modules
        self._begin_training()

    def end_training(self) -> None:
        self._end_trace()
        self._begin_training()

    def _begin_training(self) -> None:
        self.due = 1  # the step of the next survey
        # Parameters are known by their ids. torch refuses to swap a tensor that has even a weak reference.
        self._suspects: dict[int, _Suspect] = {}
        self._cleared: set[int] = set()
        self._missing_since: dict[int, int] = {}  # the step since which no survey has seen a gradient
        self._cuts: dict[int, Cut | None] = {}  # what a trace showed of those
        self._trace: StepTrace | None = None
        self._traces = self._first_step = 0
        self._recorded: dict[str, Any] = {}

    def survey(self, optimizers: list[Any]) -> list[list[Layer]]:
        """Look at the parameters just after an update. Returns the models that the optimizers train."""
        step, self.due = recorder.step, recorder.step + _SURVEY_EVERY
        self._first_step = self._first_step or step
        self._end_trace()
        held = {id(parameter): parameter for optimizer in optimizers for parameter in parameters_of(optimizer)}
        models = self._modules.models_with(held)
        places = _places(models)
        # The first FSDP gives a gradient to all that it has flattened together, and to no empty shard.
        is_flat = any(map(_is_flat_shard, held.values()))
        plain = [] if is_flat else [optimizer for optimizer in optimizers if not updates_copies(optimizer)]
        self._note_missing(plain, places, models)
        found = {**self._low_precision(plain, places), **self._outside(held, places), **self._cut_off()}
        looks = self._look(found, places, optimizers)
        hidden = {"flat_shards": is_flat, "copies": any(map(updates_copies, optimizers))}
        counts = {"tensors": len(held), "in_models": bool(models), **hidden}
        self._readings.once_arrived(lambda: self._judge(step, looks, counts), now=bool(looks))
        self.due = step + self._interval(step, max(len(places), sum(map(len, models))))
        return models

    def before_exit(self) -> None:
        self._end_trace()

    def _interval(self, step: int, size: int) -> int:
        ages = [(step - each.step, each.cut) for each in self._suspects.values()]
        # Every step, to catch a layer that is trained in only some.
        if self._trace or any(age < _MIN_STEPS and cut not in (_OUTSIDE, _ROUNDED) for age, cut in ages):
            return 1
        if step - self._first_step < _MIN_ROUNDED_STEPS or any(age < _MIN_STEPS for age, _ in ages):
            return _MIN_STEPS
        return _SURVEY_EVERY * (1 + size // _TENSORS_PER_INTERVAL)

    def _end_trace(self) -> None:
        trace, self._trace = self._trace, None
        if trace is not None and (cuts := trace.end()) is not None:
            self._cuts.update({key: cuts.get(key) for key in trace.suspects})

    def _note_missing(self, optimizers: list[Any], places: dict[int, _Place], models: list[list[Layer]]) -> None:
        """Find the parameters without a gradient in optimizers that have some. For a new one, trace the next step."""
        missing = set()
        for optimizer in optimizers:
            trainable = [parameter for parameter in parameters_of(optimizer) if parameter.requires_grad]
            without = {id(parameter) for parameter in trainable if parameter.grad is None}
            missing |= without if len(without) < len(trainable) else set()
        for key in self._missing_since.keys() - missing:
            if self._cuts.pop(key, None) and key in places and places[key].parameter.grad is not None:
                self._cleared.add(key)
        missing = (missing & places.keys()) - self._cleared
        self._missing_since = {key: self._missing_since.get(key, recorder.step) for key in missing}
        if missing - self._cuts.keys() and self._traces < _MAX_TRACES:
            self._traces += 1
            self._trace = StepTrace(self._torch, models, missing)

    def _cut_off(self) -> dict[int, Cut]:
        return {key: cut for key in self._missing_since if (cut := self._cuts.get(key))}

    def _outside(self, held: dict[int, Any], places: dict[int, _Place]) -> dict[int, Cut]:
        outside = [key for key, (each, _, _) in places.items() if key not in held and each.grad is not None]
        if outside and held.keys() - places.keys():  # the optimizer may hold their master copies
            outside = [key for key in outside if places[key].parameter.element_size() > 2]
        return dict.fromkeys((key for key in outside if places[key].parameter.requires_grad), _OUTSIDE)

    def _low_precision(self, optimizers: list[Any], places: dict[int, _Place]) -> dict[int, Cut]:
        """Choose some 16-bit parameters. Only torch's own optimizers are known not to make up for the rounding."""
        keys = [
            id(parameter)
            for optimizer in optimizers
            if type(optimizer).__module__.startswith("torch.optim")
            for parameter in parameters_of(optimizer)
            if parameter.element_size() == 2 and parameter.requires_grad and id(parameter) in places
        ]
        # Norm weights are near 1, where the steps between numbers are widest.
        keys.sort(key=lambda key: places[key].parameter.dim() > 1 or places[key].name.endswith("bias"))
        return dict.fromkeys(keys[:_MAX_ROUNDED], _ROUNDED)

    def _look(self, found: dict[int, Cut], places: dict[int, _Place], optimizers: list[Any]) -> dict[int, _Look]:
        """Make the parameters that were `found` the suspects, and sample them."""
        if not found:
            self._suspects = {}
            return {}
        # A part that is in eval() while the rest trains is frozen on purpose.
        is_training = any(place.layer.module.training for place in places.values())
        keys = [key for key, place in places.items() if key in found and place.layer.module.training == is_training]
        keys = [key for key in keys if key not in self._cleared]
        suspects = {}
        for key in keys[:_MAX_SUSPECTS]:
            known = self._suspects.get(key)
            since = self._missing_since.get(key, recorder.step)
            suspects[key] = known if known and known.cut == found[key] else _Suspect(places[key], found[key], since)
        self._suspects = suspects
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        rates = {id(parameter): group.get("lr") for group in groups for parameter in group["params"]}
        return {key: self._sample(places[key].parameter, rates.get(key)) for key in suspects}

    def _sample(self, parameter: Any, lr: Any) -> _Look:
        readings = self._readings
        gradient = None if parameter.grad is None else readings.sample(parameter.grad, _ELEMENTS)
        return _Look(readings.sample(parameter, _ELEMENTS), gradient, readings.scalar(lr))

    def _judge(self, step: int, looks: dict[int, _Look], counts: dict[str, Any]) -> None:
        for key, snapshots in looks.items():
            suspect = self._suspects.get(key)
            if suspect is None or snapshots.values is None:
                continue
            gradient = [] if snapshots.gradient is None else Readings.elements(snapshots.gradient)
            look = _Look(Readings.elements(snapshots.values), gradient, float(snapshots.lr or 0))
            if suspect.looks and _has_moved(suspect, look):
                self._cleared.add(key)
            elif suspect.looks:
                suspect.is_confirmed |= _is_confirmed(suspect, look, step - suspect.step)
            suspect.looks = [*suspect.looks[:1], look]
        confirmed = [each for key, each in self._suspects.items() if each.is_confirmed and key not in self._cleared]
        if step - self._first_step >= _MIN_STEPS:
            self._record(**counts, untrained=_describe(confirmed))

    def _record(self, **facts: Any) -> None:
        if facts != self._recorded:
            self._recorded = facts
            recorder.event("parameters", **facts)


def _is_flat_shard(parameter: Any) -> bool:
    return bool(getattr(parameter, "_is_flat_param", False) or getattr(parameter, "_fsdp_flattened", False))


def _places(models: list[list[Layer]]) -> dict[int, _Place]:
    places: dict[int, _Place] = {}
    for model in models:
        for layer in model:
            for key, parameter in layer.parameters.items():
                if id(parameter) not in places:
                    places[id(parameter)] = _Place(parameter, layer, layer.name_of(key))
    return places


def _has_moved(suspect: _Suspect, look: _Look) -> bool:
    first = suspect.looks[0].values
    if suspect.cut != _ROUNDED:
        return bool(look.values != first)
    pushed = sum(map(bool, look.gradient)) or len(first)  # most rows of an embedding have no gradient
    return bool(sum(old != new for old, new in zip(first, look.values)) > (1 - _MIN_ROUNDED_SHARE) * pushed)


def _is_confirmed(suspect: _Suspect, look: _Look, steps: int) -> bool:
    before = suspect.looks[-1]
    has_new_gradient = any(look.gradient) and look.gradient != before.gradient
    if suspect.cut == _ROUNDED:  # not during a warm-up
        return steps >= _MIN_ROUNDED_STEPS and has_new_gradient and 0 < look.lr <= before.lr
    return steps >= _MIN_STEPS and (has_new_gradient or suspect.cut != _OUTSIDE)


def _describe(suspects: list[_Suspect]) -> list[dict[str, Any]]:
    by_cause: dict[str, list[_Suspect]] = {}
    for suspect in suspects:
        by_cause.setdefault(suspect.cut.cause, []).append(suspect)
    described = []
    for cause, group in by_cause.items():
        modules = list(dict.fromkeys(_module_name(each.name) for each in group))
        counts = {"module_count": len(modules), "tensors": len(group), "elements": sum(each.elements for each in group)}
        first = {"step": min(each.step for each in group), "line": group[0].cut.line, "dtype": group[0].dtype}
        described.append({"cause": cause, "modules": modules[:_MAX_NAMES], **counts, **first})
    return described


def _module_name(parameter_name: str) -> str:
    """Drop `.weight` or `.bias`. Any other parameter keeps its name, as its module may have many."""
    module, _, own = parameter_name.rpartition(".")
    return module if module and own in ("weight", "bias", "_flat_param") else parameter_name
