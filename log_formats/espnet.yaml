# ESPnet 2. A line gives the means over a range of batches. `iter_time` is the wait for data.
lines:
  - match: '{epoch}epoch:train:\d+-{step}batch: '
    split: train
  - match: '{epoch}epoch results: '
    summary: true
rename: {trainer: "", iter_time: data_time_s, train_time: step_time_s}
