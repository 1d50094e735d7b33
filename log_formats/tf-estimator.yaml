# TensorFlow's Estimator, which reports an evaluation like this.
lines:
  - match: 'Saving dict for global step {step}: '
    split: val
rename: {global_step: "", global step: ""}
