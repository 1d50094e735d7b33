description: CINECA Leonardo Booster, 4 NVIDIA A100. `saldo -b` lists your accounts.
untried: true
sources:
  - https://docs.hpc.cineca.it/hpc/leonardo.html (as of 2026-12-25), for the hardware
  - users' public job scripts (as of 2026-12-25), for all else; the QOS limits rest on a single one

recognise: {env: {CINECA_SCRATCH: /leonardo*}, hostnames: ["*.leonardo.*", lrdn*]}

node: {gpus: 4, gpu_type: a100, cpus: 32, memory: 494000M}
gpu_request: gres
requires: [account]

queues: # the default partition has no GPUs
  - {partition: boost_usr_prod, qos: normal, max_nodes: 64, max_time: 24h}
  - {partition: boost_usr_prod, qos: boost_qos_bprod, min_nodes: 65, max_nodes: 256, max_time: 24h}
  - {partition: boost_usr_prod, qos: boost_qos_lprod, max_nodes: 8, max_time: 4d}
  - {partition: boost_usr_prod, qos: boost_qos_dbg, max_nodes: 8, max_time: 30m, automatic: false}

fabric: infiniband
container: {runtime: singularity}
modules: [profile/deeplrn, cineca-ai/4.3.0] # the first makes the second visible
