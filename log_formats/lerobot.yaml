# LeRobot. Its counts are rounded, as in `step:12K`, and `ep` counts episodes.
lines:
  - match: '\bstep:{}[KMB]? smpl:'
    split: train
rename: {smpl: samples_seen, ep: episodes, grdn: grad_norm}
