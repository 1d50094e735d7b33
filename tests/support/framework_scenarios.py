"""Faults as users of Lightning, Accelerate and the Trainer make them, and the sound programs beside them.

They have no recordings: tests/checks/test_frameworks.py and benchmarks/silent_faults.py run them.
"""

from scenario_types import Fault, Healthy, torch_job

_EPOCH = 30  # steps


def _job(words):
    return torch_job("framework_faults.py", words)


def _faults(check, *cases, status="warn", **more):
    return {words.replace(" ", "-"): Fault(_job(words), check, status, [0, 1], **more) for words in cases}


LIVE_FAULTS = {
    **_faults("untrained-parameters", "lightning no-head", "accelerate no-head", "trainer no-head"),
    **_faults("untrained-parameters", "lightning detached", "trainer reentrant", "lightning bf16", "trainer bf16"),
    **_faults("gradient-handling", "lightning manual never-cleared", "accelerate never-cleared", visible_at=2),
    **_faults("gradient-handling", "lightning manual scaler", "accelerate accumulate clears-first"),
    **_faults("lr-schedule", "lightning decay-each-step", "trainer length-in-epochs", visible_at=5),
    **_faults("lr-schedule", "lightning manual never-stepped", visible_at=_EPOCH + 1),
    **_faults("lr-schedule", "accelerate length-of-one-rank", visible_at=46),
    **_faults("eval-mode", "lightning left-in-eval", "accelerate left-in-eval", visible_at=_EPOCH + 1),
    **_faults("loss-scale", "lightning overflow", visible_at=16),
    **_faults("loss-shape", "lightning flat-labels", "accelerate flat-labels", "trainer flat-labels"),
    **_faults("sharding", "lightning no-sampler", "accelerate unprepared", "trainer unprepared", status="fail"),
    **_faults("data-coverage", "accelerate own-sampler"),
    **_faults("duplicate-batches", "lightning workers-repeat", "accelerate unprepared workers-repeat", visible_at=2),
    **_faults("epoch-order", "accelerate unprepared own-sampler", visible_at=_EPOCH + 1),
    **_faults("epoch-order", "trainer unprepared own-sampler", visible_at=_EPOCH + 1),
    **_faults("checkpoint-load", "lightning prefixed-keys", "accelerate prefixed-keys", "trainer prefixed-keys"),
    **_faults("checkpoint-write", "lightning all-save", "accelerate all-save", "trainer all-save", visible_at=_EPOCH),
}

LIVE_HEALTHY = {
    words.replace(" ", "-"): Healthy(_job(words), ())
    for words in (
        *("lightning accumulate pretrained", "lightning manual", "lightning scaler frozen-stem", "lightning stream"),
        *("lightning own-sampler", "accelerate accumulate pretrained", "accelerate unprepared stream frozen-stem"),
        *("trainer accumulate pretrained", "trainer frozen-stem"),
    )
}
