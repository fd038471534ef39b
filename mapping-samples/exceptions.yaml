# Exceptions go first.

# Leave databases alone: once queued, a pod can be preempted.
- match:
    ownerKind: StatefulSet
    selector: app in (postgres,redis)
  skip: true

# These pods are never Ready by design. Allow that only where waitForPodsReady is off, or Kueue will evict them.
- match:
    annotations: {example.com/kind: notebook}
  toLocalQueue: interactive
  allow: [NotReady]

- match:
    selector: tier in (batch,research),!legacy
  toLocalQueue: batch
- skip: true
