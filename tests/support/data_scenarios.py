"""Faults of loading data, saving and resuming, and the sound programs that resemble them.

FAULTS and HEALTHY have recordings. The LIVE_ ones are run by tests/checks/test_data_checks.py.
"""

from scenario_types import Fault, Healthy, settings, torch_job

BOTH = [0, 1]
_SECOND_EPOCH = 21
_TWO_NODES = ("--nodes", 2, "--ranks", 4)


def _loading(case):
    return torch_job("loading.py", case)


def _checkpoints(case, *options):
    return torch_job("checkpoints.py", case, *options)


def _resuming(words, program="resuming.py"):
    return torch_job(program, words, *settings("max_requeues=1"))


def _framework(words):
    return _resuming(words, "resuming_frameworks.py")


def _same_order(case, *mentions, visible_at=_SECOND_EPOCH, **more):
    return {case: Fault(_loading(case), "epoch-order", "warn", BOTH, mentions, visible_at=visible_at, **more)}


def _duplicates(case, *mentions, **more):
    return {case: Fault(_loading(case), "duplicate-batches", "warn", BOTH, mentions, visible_at=2, **more)}


def _uncovered(case, *mentions, **more):
    return {case: Fault(_loading(case), "data-coverage", "warn", BOTH, mentions, **more)}


def _unsharded(case, status, *mentions, **more):
    return {case: Fault(_loading(case), "sharding", status, BOTH, mentions, **more)}


def _not_loaded(case, *mentions):
    return {case: Fault(_checkpoints(case), "checkpoint-load", "warn", BOTH, ("checkpoints.py:", *mentions))}


def _badly_saved(case, ranks, reason, *mentions, options=()):
    job = _checkpoints(case, *options)
    return {case: Fault(job, "checkpoint-write", "warn", ranks, ("checkpoints.py:", *mentions), reason, visible_at=30)}


def _lost(job, reason, *mentions, **more):
    return Fault(job, "resume-state", "warn", BOTH, mentions, reason, intended=True, **more)


def _sound(job_of, check, status, *cases):
    return {case: Healthy(job_of(case), (check,), {check: status}) for case in cases}


def _resumes(job, status="pass"):
    return Healthy(job, ("resume-state", "restart"), {"resume-state": status, "restart": "pass"})


FAULTS = {
    **_same_order("no_set_epoch", "loading.py:", "steps 1, 21, 41", "stays 0"),
    **_duplicates("workers_repeat", "2 workers", "loading.py:"),
    **_uncovered("subset_sharded_again", "1/2", "twice"),
    **_unsharded("whole_dataset", "warn", "whole dataset", reason="whole-dataset", intended=True),
    **_not_loaded("keys_of_a_wrapper", "0 of Sequential's 6 keys", "`module.`"),
    **_badly_saved("all_ranks_save", BOTH, "shared-file", "model.pt", "step 60"),
    "resume_without_optimizer": _lost(_resuming("no-optimizer"), "optimizer", "step 30", "Adam"),
}

HEALTHY = {
    "set_epoch": Healthy(
        _loading("set_epoch"),
        ("epoch-order", "duplicate-batches", "data-coverage"),
        dict.fromkeys(("epoch-order", "duplicate-batches", "data-coverage", "sharding"), "pass"),
    ),
    **_sound(_checkpoints, "checkpoint-load", "pass", "second_try"),
    **_sound(_checkpoints, "checkpoint-write", "pass", "one_name_on_own_disks"),
    "exact_resume": _resumes(_resuming("")),
}

LIVE_FAULTS = {
    **_same_order("no_set_epoch_with_workers_and_augmentation", "stays 0"),
    **_same_order("new_sampler_for_each_epoch", "stays 0"),
    **_same_order("no_set_epoch_in_own_sampler", "stays 0"),
    **_same_order("no_set_epoch_in_endless_sampler", "steps 1, 21, 41"),
    **_same_order("first_batch_for_ever", "steps 1, 2, 3", visible_at=3),
    **_same_order("generator_seeded_in_each_epoch", intended=True),
    **_duplicates("workers_repeat_with_augmentation", "3 workers"),
    **_duplicates("workers_share_a_generator", "2 workers"),
    **_uncovered("slices_sharded_again", "1/2", "twice"),
    **_uncovered("own_arrays_sharded_again", "1/2", "twice"),
    **_uncovered("own_files_sharded_again", "other samples", "twice", intended=True),
    **_uncovered("own_sampler_shards_again", "320 of 640", visible_at=20),
    **_uncovered("too_many_shards", "1/4", "8 shards", intended=True),
    **_uncovered("a_seed_for_each_rank", "75%", "seeds"),
    **_unsharded("whole_dataset_with_augmentation", "warn", "whole dataset", reason="whole-dataset"),
    **_unsharded("one_stream_with_augmentation", "warn", "whole dataset", reason="whole-dataset"),
    **_unsharded("one_shard_for_all", "fail", also=("data-coverage",)),
    **_unsharded("one_stream_for_all", "fail"),
    **_not_loaded("model_in_a_wrapper", "model's keys begin with `module.`"),
    **_not_loaded("whole_checkpoint_as_weights", "2 other keys"),
    **_not_loaded("all_keys_filtered_out", "empty"),
    **_not_loaded("wrong_keys_after_a_good_load", "`_orig_mod.`"),
    **_badly_saved("all_ranks_save_to_an_open_file", BOTH, "shared-file", "model.pt"),
    **_badly_saved("all_ranks_save_safetensors", BOTH, "shared-file", "model.safetensors"),
    **_badly_saved("all_ranks_rename", BOTH, "shared-file", "model.pt"),
    **_badly_saved("local_rank_saves", [0, 2], "shared-file", "model.pt", options=_TWO_NODES),
    **_badly_saved("one_shard", [0], "partial", "1 of the 2 shards"),
    **_badly_saved("one_shard_as_plain_tensors", [0], "partial", "1 of the 2 shards"),
    **_badly_saved("empty_weights", [0], "partial", "6 of its 6 weights", "model.safetensors"),
    "resume_of_one_optimizer": Fault(
        _resuming("first-rank-only"), "resume-state", "warn", [1], (), "optimizer", also=("replicas",)
    ),
    "resume_into_an_empty_step": _lost(_resuming("empty-step no-optimizer"), "optimizer"),
    "resume_without_scheduler": _lost(_resuming("no-scheduler"), "schedule", "0.004", visible_at=2),
    "resume_without_cosine": _lost(_resuming("cosine no-scheduler"), "schedule", "CosineAnnealingLR", "30"),
    "resume_with_a_second_warm_up": _lost(_resuming("no-scheduler first-rate"), "schedule", "0.002"),
    "resume_from_first_batch": _lost(_resuming("data-from-start"), "data-replayed"),
    "resume_unshuffled_from_first_batch": _lost(_resuming("unshuffled data-from-start"), "data-replayed", "10 batches"),
    "resume_from_epochs_first_batch": _lost(_resuming("no-skip goes-on"), "data-replayed", "10 batches"),
    "resume_with_a_short_skip": _lost(_resuming("short-skip"), "data-replayed", "5 batches"),
    "resume_in_the_epoch_that_ended": _lost(_resuming("at-epoch-end same-epoch"), "data-replayed"),
    "resume_with_the_first_seed": _lost(_resuming("at-epoch-end seeded-shuffle"), "data-replayed"),
    "resume_in_next_epoch": _lost(_resuming("next-epoch no-skip"), "data-skipped", "10 batches"),
    "resume_an_epoch_later": _lost(_resuming("at-epoch-end next-epoch"), "data-skipped", "from 1 to 3"),
    "resume_random_batches_from_start": _lost(_resuming("random-batches data-from-start"), "data-replayed"),
    "resume_own_slices_from_start": _lost(_resuming("own-slices data-from-start"), "data-replayed"),
    "resume_with_wrong_keys": Fault(_resuming("wrong-keys"), "checkpoint-load", "warn", BOTH, also=("restart",)),
    "resume_without_loading": Fault(_resuming("never-loads"), "restart", "warn", [], ("30 steps",)),
    "accelerate_sharded_twice": Fault(
        _framework("accelerate sharded-twice"), "data-coverage", "warn", BOTH, ("1/2", "BatchSamplerShard")
    ),
    "accelerate_short_skip": _lost(_framework("accelerate short-skip"), "data-replayed", "5 batches"),
    "accelerate_dispatch_skips_half": _lost(_framework("accelerate dispatch"), "data-replayed", "10 batches"),
    "accelerate_first_epoch": _lost(_framework("accelerate first-epoch"), "data-replayed", "epoch 0"),
    "trainer_without_skip": _lost(_framework("trainer no-skip"), "data-replayed", "20 batches"),
    "trainer_saves_only_the_model": _lost(_framework("trainer only-model"), "optimizer", "AdamW"),
    "lightning_loads_only_the_model": _lost(_framework("lightning only-model"), "optimizer", "Adam"),
}

LIVE_HEALTHY = {
    **_sound(_loading, "epoch-order", "pass", "validation_without_set_epoch"),
    **_sound(_loading, "epoch-order", None, "unshuffled", "peek_and_one_epoch", "endless_sampler"),
    **_sound(_loading, "epoch-order", "unknown", "dataset_reshuffles_itself"),
    **_sound(_loading, "duplicate-batches", "unknown", "workers_split_the_stream", "data_echoing"),
    **_sound(_loading, "duplicate-batches", "pass", "several_updates_on_a_batch"),
    **_sound(_loading, "duplicate-batches", "unknown", "constant_data"),
    **_sound(_loading, "data-coverage", "pass", "drop_last_and_a_cap", "shared_subset", "files_in_each_ranks_folder"),
    "unseeded_split": Healthy(_loading("unseeded_split"), ("sharding",), {"sharding": "unknown"}, verdict="unknown"),
    **_sound(_loading, "data-coverage", None, "subset_sampler", "weighted_sampler"),
    **_sound(_loading, "sharding", "pass", "with_replacement", "split_by_rank", "split_by_rank_with_equal_labels"),
    **_sound(_checkpoints, "checkpoint-load", "pass", "new_head", "adapters", "stage_loaded_file_by_file"),
    **_sound(_checkpoints, "checkpoint-load", "pass", "loaded_on_one_rank"),
    **_sound(_checkpoints, "checkpoint-write", "pass", "first_rank_renames", "a_file_for_each_rank", "every_shard"),
    **_sound(_checkpoints, "checkpoint-write", "pass", "placeholders_beside_partitions", "gathered_shards"),
    **_sound(_checkpoints, "checkpoint-write", None, "buffers_and_devices", "distributed_checkpoint"),
    "resume_after_lost_steps": _resumes(_resuming("cosine goes-on")),
    "resume_after_an_empty_step": _resumes(_resuming("empty-step")),
    "resume_at_a_constant_rate": _resumes(_resuming("constant no-scheduler plain-sgd no-optimizer")),
    "resume_at_a_warm_restart": _resumes(_resuming("cycles no-scheduler")),
    "resume_in_a_new_stage": _resumes(_resuming("new-stage"), None),
    "resume_at_epoch_end": _resumes(_resuming("at-epoch-end")),
    "resume_at_a_capped_epochs_end": _resumes(_resuming("capped")),
    "resume_unshuffled": _resumes(_resuming("unshuffled")),
    "resume_unshuffled_at_epoch_end": _resumes(_resuming("unshuffled at-epoch-end data-from-start")),
    "resume_synthetic_data": Healthy(
        _resuming("synthetic data-from-start"), ("resume-state",), {"resume-state": "pass"}, verdict="unknown"
    ),
    "resume_random_batches": _resumes(_resuming("random-batches")),
    "resume_own_slices_at_epoch_end": _resumes(_resuming("own-slices at-epoch-end")),
    "accelerate_resume": _resumes(_framework("accelerate")),
    "accelerate_resume_with_dispatch": _resumes(_framework("accelerate dispatch double-skip")),
    "trainer_resume": _resumes(_framework("trainer")),
    "lightning_resume": _resumes(_framework("lightning")),
}
