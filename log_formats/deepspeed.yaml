# DeepSpeed's throughput timer. Its figure is for the whole job.
lines:
  - match: '(?:global_step=|\d/){step}, (?:RunningAvg)?SamplesPerSec={}, CurrSamplesPerSec={global_samples_per_s}'
    split: train
