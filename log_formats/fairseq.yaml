# fairseq, with --log-format json or simple. `update` is a fractional epoch; wps is for the whole job.
lines:
  - match: '(?:\[|\| )train_inner(?:\]| \|)'
    split: train
  - match: '(?:\[|\| )train(?:\]| \|).*num_updates'
    split: train
    summary: true
  - match: '(?:\[|\| )(?:valid|dev)\w*(?:\]| \|).*num_updates'
    split: val
rename: {wps: global_words_per_s, update: epoch_progress, ups: steps_per_s, train_wall: wall_since_report}
