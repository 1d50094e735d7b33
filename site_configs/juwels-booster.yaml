description: JSC JUWELS Booster, 4 NVIDIA A100
untried: true
sources:
  - HelmholtzAI-FZJ/2023-getting-started-with-ai-on-supercomputers (2024-06-21)
  - HelmholtzAI-FZJ/2025-06-course-Bringing-Deep-Learning-Workloads-to-JSC-supercomputers (2025-08-14), written for JURECA

recognise: {env: {SYSTEMNAME: juwelsbooster}}

node: {gpus: 4, gpu_type: a100, cpus: 48, memory: 512G, gpu_order: [0, 1, 2, 3]} # or each task is shown one GPU
gpu_request: gres
default_memory: false
requires: [account]

queues:
  - {partition: booster, max_nodes: 384, max_time: 24h}
  - {partition: develbooster, max_nodes: 4, max_time: 2h, automatic: false}

fabric: infiniband
interface: ib0
srun: {cpu-bind: none}
modules: [Stages/2025, GCC, OpenMPI, PyTorch]
setup:
  - MASTER_ADDR=${MASTER_ADDR}i # the first node's InfiniBand name, which alone reaches every node
