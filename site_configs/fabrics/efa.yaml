# From aws-samples/awsome-distributed-training, 1.architectures/efa-cheatsheet.md (2025-08-31).
# NCCL loads the aws-ofi-nccl plugin from the library path. RDMAV_FORK_SAFE must never be set.
env:
  NCCL_SOCKET_IFNAME: ^docker,lo,veth,eth
  FI_PROVIDER: efa
  FI_EFA_FORK_SAFE: 1
  FI_EFA_USE_HUGE_PAGE: 0 # or forked data loaders run out of memory
