# Kuscia's task pods, for Kueue or Volcano. They have no owner, so they are known by labels and annotations.
#
# One lost pod can fail a job that several parties run together, so use queues that evict nothing.
# On Volcano, also pass: --add-labels volcano.sh/preemptable=false
# Keep to your own domain's namespaces with -n: a partner's pods are not yours to queue.
# In RunK mode all domains share one namespace; match on the label kuscia.secretflow/namespace there.

# Tasks that the party "alice" started.
- match:
    labels: {kuscia.secretflow/controller: kusciatask}
    annotations: {kuscia.secretflow/initiator: alice}
  toQueue: alice

# Tasks that any other party started.
- match:
    labels: {kuscia.secretflow/controller: kusciatask}
  toQueue: kuscia

# Serving pods, and all that is not Kuscia's.
- skip: true
