# timm's train.py. `current (mean of the epoch)`; the throughput is for the whole job.
lines:
  - match: 'Train: {epoch} \[ *{step}/{total} \( *{}%\)\](?:.{0,150}?Time: {step_time_s}s, *{global_samples_per_s}/s)?'
    split: train
  - match: 'Test \(EMA\): \[ *{step}/{total}\].{0,150}?Loss: +{ema_loss} .{0,150}?Acc@1: +{ema_accuracy} .{0,150}?Acc@5: +{ema_accuracy_top5}'
    split: val
    summary: true
  - match: 'Test: \[ *{step}/{total}\] +Time: '
    split: val
rename: {data: data_time_s}
scale: {accuracy: 0.01, accuracy_top5: 0.01, ema_accuracy: 0.01, ema_accuracy_top5: 0.01}
