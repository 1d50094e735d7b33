description: CSC Roihu, 4 GH200 (aarch64). Submit from roihu-gpu.csc.fi.
untried: true
sources:
  - CSCfi/csc-user-guide, docs/computing/running/batch-job-partitions.md (2026-08-05)
  - CSCfi/csc-user-guide, docs/support/tutorials/ml-multi.md (2026-08-20)

recognise: {hostnames: [roihu-gpu*]}

node: {gpus: 4, gpu_type: gh200, cpus: 288, memory: 868G}
gpu_request: gres
typed_gpus: true
default_memory: false # each GPU brings a fixed 217G
requires: [account]

queues:
  - {partition: gpumedium, max_gpus: 4, max_time: 36h}
  - {partition: gpularge, min_gpus: 4, max_nodes: 10, max_time: 36h} # only after a scalability test
  - {partition: gputest, max_nodes: 2, max_time: 15m, automatic: false}

fabric: infiniband
before_modules: [module purge]
modules: [python-pytorch]
