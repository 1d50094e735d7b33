# Darknet. The lines about single layers are left out.
lines:
  - match: '^ *{step}: {loss}, {loss_mean} avg(?: loss)?, {lr} rate, {step_time_s} seconds'
    split: train
  - match: 'Region (?:\d+ )?Avg '
    ignore: true
