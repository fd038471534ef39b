# The pod says which queue it belongs to. A rule whose label the pod lacks passes it on to the next.
# Keeping a queue that is already named avoids QueueConflict.
- toQueueFromLabel: kueue.x-k8s.io/queue-name
- toQueueFromLabel: example.com/cost-center
- toQueue: shared
