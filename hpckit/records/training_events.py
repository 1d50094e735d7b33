"""The probe's events about the training loop: gradients, parameters, schedules, modes and the loss."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import StrictBool, StrictStr

from hpckit.records.events import Event, event_type
from hpckit.store.records import Count, Integer, Number


@dataclass(frozen=True, slots=True, kw_only=True)
class Untrained:
    """Parameters that keep their values, for one cause."""

    cause: Literal["not-in-optimizer", "detached", "checkpointed", "no-grad", "cut", "rounded-away"]
    modules: list[StrictStr]  # the first few
    module_count: Count
    tensors: Count
    elements: Count
    step: Count  # at which they were first seen so
    line: StrictStr | None = None  # of the detach()
    dtype: StrictStr = ""


@event_type("parameters")
class Parameters(Event):
    """The parameters that training does not reach. Each such event replaces the one before."""

    tensors: Count = 0  # in the optimizers
    untrained: list[Untrained] = field(default_factory=list)
    flat_shards: StrictBool = False  # the first FSDP hides them
    in_models: StrictBool = True  # some module has one of them
    copies: StrictBool = False  # a library trains copies of them, so only those outside its optimizer can be found


@event_type("gradients_watched")
class GradientsWatched(Event):
    """The gradients have been followed from one update to the next in enough steps to judge."""

    step: Count


@event_type("gradient_fault")
class GradientFault(Event):
    """The gradients were mishandled in several steps, from `step` on."""

    cause: Literal["never-cleared", "thrown-away", "clipped-while-scaled"]
    step: Count
    line: StrictStr | None = None  # of the backward() or the clip
    passes: Count = 0
    limit: Number = 0
    scale: Number = 1
    clear_with: StrictStr | None = None  # a library's own call


@event_type("clipping")
class Clipping(Event):
    """The first clip of the gradients with this function and limit."""

    step: Count
    function: StrictStr
    limit: Number
    line: StrictStr | None = None


@event_type("unsynced")
class Unsynced(Event):
    """The first step in which no DDP wrapper was called, or none outside no_sync()."""

    step: Count
    cause: Literal["bypassed", "no-sync"]


@event_type("new_optimizer")
class NewOptimizer(Event):
    """Another optimizer counts the steps from here on, as in a new phase of training."""

    step: Count


@event_type("scheduler")
class Scheduler(Event):
    """The optimizer's learning-rate scheduler, whenever one of these facts changes."""

    step: Count
    name: StrictStr
    line: StrictStr | None = None  # that made it
    stepped: StrictBool = False
    epoch_ended: StrictBool | None = None  # while it was not stepped; None without a DataLoader
    position: Integer | None = None
    length: Count | None = None  # of its decay, in its own steps
    overrun: StrictBool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Fall:
    """The skipped steps since a scale last grew."""

    since: Count = 0
    skips: Count = 0
    runs: Count = 0  # of consecutive ones


@event_type("loss_scale")
class LossScale(Event):
    """A GradScaler's scale, and the steps that it has skipped so far."""

    step: Count
    scale: Number
    steps: Count  # that went through the scaler
    skipped: Count = 0
    skipped_at_start: Count = 0  # before its first update
    last_skip: Count = 0
    fall: Fall = field(default_factory=Fall)


@event_type("training_mode")
class TrainingMode(Event):
    """A model with dropout or running statistics takes an update in training mode."""

    step: Count


@event_type("eval_mode")
class EvalMode(Event):
    """That model takes updates in eval(), from `step` on."""

    step: Count
    line: StrictStr | None = None  # of the eval()
    layers: list[StrictStr] = field(default_factory=list)  # the first few that depend on the mode
    layer_count: Count = 0


@event_type("loss_shape")
class LossShape(Event):
    """The shapes in a regression loss: the first that is sound, and the first that compares all pairs."""

    step: Count
    predicted: list[Count]
    compared: list[Count]  # after broadcasting
    all_pairs: StrictBool
    function: StrictStr | None = None  # None for a difference that the program takes itself
    line: StrictStr | None = None  # of the backward()


@event_type("loss_not_recorded")
class LossNotRecorded(Event):
    """The first step whose loss could not be told from its backward passes, for each reason."""

    step: Count
    reason: Literal["scaled", "rescaled", "micro-batches", "gradients-replaced", "given-gradient"]


@event_type("trial")
class Trial(Event):
    """The rank has taken the steps of a trial. The counts are of its learning-rate scheduler's own steps."""

    left_at_start: Integer | None = None  # until the end of the schedule, where that is known
    advanced: Integer = 0
