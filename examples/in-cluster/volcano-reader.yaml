# For check, verify, status, suggest and snapshot, with Volcano.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pod-importer-volcano-reader
rules:
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  # Events are all that is left of a pod that was preempted.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # The owners of pods. Add the other kinds that own pods in your cluster, such as JobSets or RayClusters.
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [list]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups, queues]
    verbs: [list]
  # Volcano's webhooks tell where it is installed. Other people's may rewrite a patch.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies, mutatingwebhookconfigurations, validatingadmissionpolicies, validatingwebhookconfigurations]
    verbs: [list]
  # A namespace that has one always gets its own dry runs.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pod-importer-volcano-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pod-importer-volcano-reader}
subjects:
  - {kind: ServiceAccount, name: pod-importer, namespace: pod-importer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pod-importer-volcano-reader
  namespace: volcano-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [volcano-scheduler-configmap]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pod-importer-volcano-reader
  namespace: volcano-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pod-importer-volcano-reader}
subjects:
  - {kind: ServiceAccount, name: pod-importer, namespace: pod-importer}
