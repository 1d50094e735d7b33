extends: shared/alps
description: CSCS Alps, Daint, 4 GH200 (aarch64), with the PyTorch uenv
untried: true
sources:
  - eth-cscs/cscs-docs, docs/clusters/daint.md (2026-07-15)

recognise: {env: {CLUSTER_NAME: daint}}

queues:
  - {partition: normal, max_time: 24h}
  - {partition: debug, max_nodes: 2, max_time: 30m, automatic: false}
  - {partition: low, max_time: 24h, automatic: false}
