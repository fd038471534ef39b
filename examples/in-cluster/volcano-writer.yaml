# For import, undo and queue, with Volcano. It adds to volcano-reader.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pod-importer-volcano-writer
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create, delete, get]
  # Only for `queue open` and `queue close`, as is the Role below.
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pod-importer-volcano-writer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pod-importer-volcano-writer}
subjects:
  - {kind: ServiceAccount, name: pod-importer, namespace: pod-importer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pod-importer-volcano-writer
  namespace: default
rules:
  - apiGroups: [bus.volcano.sh]
    resources: [commands]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pod-importer-volcano-writer
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pod-importer-volcano-writer}
subjects:
  - {kind: ServiceAccount, name: pod-importer, namespace: pod-importer}
