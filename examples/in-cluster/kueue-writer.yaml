# For import, undo, release and queue, with Kueue. It adds to kueue-reader.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pod-importer-kueue-writer
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [create, delete, get, patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status]
    verbs: [patch]
  # Only for `import --jobs`, and to undo or release Jobs.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [patch]
  # Only for `queue open` and `queue close`.
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pod-importer-kueue-writer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pod-importer-kueue-writer}
subjects:
  - {kind: ServiceAccount, name: pod-importer, namespace: pod-importer}
