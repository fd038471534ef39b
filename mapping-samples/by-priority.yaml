# A file written for Kueue's own importer reads the same here. Every key under `match` must hold.
- match:
    priorityClassName: production
    labels:
      project: search
  toLocalQueue: search-production
- match:
    labels:
      project: search
  toLocalQueue: search-batch
- skip: true
