extends: shared/alps
description: CSCS Alps, Clariden, 4 GH200 (aarch64), with the PyTorch uenv
untried: true
sources:
  - eth-cscs/cscs-docs, docs/clusters/clariden.md (2026-06-09)

recognise: {env: {CLUSTER_NAME: clariden}, hostnames: [clariden-ln*]}

queues:
  - {partition: normal, max_time: 12h}
  - {partition: low, max_time: 24h}
  - {partition: debug, max_nodes: 4, max_node_time: 90m, automatic: false}
