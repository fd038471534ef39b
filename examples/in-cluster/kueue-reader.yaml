# For check, verify, status, suggest and snapshot, with Kueue.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pod-importer-kueue-reader
rules:
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [nodes, resourcequotas]
    verbs: [list]
  # Events are all that is left of a pod that was preempted.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # The owners of pods. Add any other kind that owns pods in your cluster.
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [get, list]
  - apiGroups: [jobset.x-k8s.io, leaderworkerset.x-k8s.io, workload.codeflare.dev, sparkoperator.k8s.io]
    resources: [jobsets, leaderworkersets, appwrappers, sparkapplications]
    verbs: [get, list]
  - apiGroups: [kubeflow.org, trainer.kubeflow.org]
    resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs, trainjobs, trainingruntimes, clustertrainingruntimes]
    verbs: [get, list]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs, rayservices]
    verbs: [get, list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, cohorts, topologies, localqueues, resourceflavors, workloadpriorityclasses, workloads]
    verbs: [list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, provisioningrequestconfigs]
    verbs: [list]
  # Where Volcano is installed too. Its configuration is read with the Role in volcano-reader.yaml.
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues, podgroups]
    verbs: [list]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [get, list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list]
  # Kueue's webhooks and its leader's Lease tell where it is installed, and whether it runs. Other people's may rewrite a patch.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies, mutatingwebhookconfigurations, validatingadmissionpolicies, validatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [c1f6bfd2.kueue.x-k8s.io]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pod-importer-kueue-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pod-importer-kueue-reader}
subjects:
  - {kind: ServiceAccount, name: pod-importer, namespace: pod-importer}
---
# Change the namespace and the names if Kueue is installed under others.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pod-importer-kueue-reader
  namespace: kueue-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kueue-manager-config]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [kueue-controller-manager]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pod-importer-kueue-reader
  namespace: kueue-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pod-importer-kueue-reader}
subjects:
  - {kind: ServiceAccount, name: pod-importer, namespace: pod-importer}
