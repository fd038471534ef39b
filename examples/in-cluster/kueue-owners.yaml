# For --whole and hand-overs, and to undo or release them. It adds to kueue-writer.yaml.
# Whoever may patch an owner can make it run anything, so keep only the kinds that you import.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pod-importer-kueue-owners
rules:
  - apiGroups: [jobset.x-k8s.io, leaderworkerset.x-k8s.io, workload.codeflare.dev, sparkoperator.k8s.io]
    resources: [jobsets, leaderworkersets, appwrappers, sparkapplications]
    verbs: [patch]
  - apiGroups: [kubeflow.org, trainer.kubeflow.org]
    resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs, trainjobs]
    verbs: [patch]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs, rayservices]
    verbs: [patch]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [patch]
  # A LeaderWorkerSet needs the right to patch its StatefulSets too.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pod-importer-kueue-owners
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pod-importer-kueue-owners}
subjects:
  - {kind: ServiceAccount, name: pod-importer, namespace: pod-importer}
