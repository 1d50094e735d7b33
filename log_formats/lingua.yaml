# Meta Lingua. `acc` counts accumulated gradients, `iter` is a time, and wps is tokens for one device.
lines:
  - match: 'step: {step} +acc: {} +loss: +{loss} +grad: '
    split: train
rename: {acc: "", grad: grad_norm, iter: step_time_s, data: data_time_s, wps: tokens_per_s}
