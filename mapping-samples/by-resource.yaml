# Pods that hold a GPU go to one queue, and the rest to another.
- match:
    resources: [nvidia.com/gpu]
  toLocalQueue: gpu
# A rule without `match` takes every pod that is left.
- toLocalQueue: cpu
