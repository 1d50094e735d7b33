# pytorch/examples, imagenet. `current (mean of the epoch)`.
lines:
  - match: 'Epoch: \[{epoch}\]\[ *{step}/{total}\]\s+Time +{step_time_s}'
    split: train
  - match: 'Test: \[ *{step}/{total}\]\s+Time +{step_time_s}'
    split: val
  - match: ' \* +(?:Acc|Prec)@1 {accuracy}(?: (?:Acc|Prec)@5 {accuracy_top5})?'
    split: val
rename: {data: data_time_s}
scale: {accuracy: 0.01, accuracy_top5: 0.01}
