# A small cluster some weeks after its import, for docs/watching.md: one piece of work is stuck, one waits, and one was preempted.
apiVersion: v1
kind: Node
metadata: {name: h100-1, labels: {nvidia.com/gpu.product: H100}}
status: {allocatable: {cpu: "64", nvidia.com/gpu: "8"}}
---
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
integrations: {frameworks: [batch/job, pod]}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: h100}
spec: {nodeLabels: {nvidia.com/gpu.product: H100}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: vision}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors: [{name: h100, resources: [{name: nvidia.com/gpu, nominalQuota: 4}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: vision, namespace: vision}
spec: {clusterQueue: vision}
---
apiVersion: v1
kind: Pod
metadata:
  name: urgent
  namespace: vision
  uid: 5d0c1f6e-0000-4000-8000-000000000001
  labels: {kueue.x-k8s.io/managed: "true", kueue.x-k8s.io/queue-name: vision}
spec:
  nodeName: h100-1
  containers: [{name: main, image: trainer, resources: {requests: {nvidia.com/gpu: 4}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata:
  name: pod-urgent
  namespace: vision
  uid: 5d0c1f6e-0000-4000-8000-000000000002
  ownerReferences: [{apiVersion: v1, kind: Pod, name: urgent, uid: 5d0c1f6e-0000-4000-8000-000000000001, controller: true}]
spec:
  queueName: vision
  podSets:
    - {name: main, count: 1, template: {spec: {containers: [{name: main, image: trainer, resources: {requests: {nvidia.com/gpu: 4}}}]}}}
status:
  admission:
    clusterQueue: vision
    podSetAssignments: [{name: main, count: 1, flavors: {nvidia.com/gpu: h100}, resourceUsage: {nvidia.com/gpu: 4}}]
  conditions: [{type: QuotaReserved, status: "True"}, {type: Admitted, status: "True"}, {type: PodsReady, status: "True"}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata:
  name: job-sweep
  namespace: vision
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, uid: 5d0c1f6e-0000-4000-8000-000000000003, controller: true}]
spec:
  queueName: vision
  podSets:
    - {name: main, count: 2, template: {spec: {containers: [{name: main, image: trainer, resources: {requests: {nvidia.com/gpu: 1}}}]}}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata:
  name: job-nightly
  namespace: vision
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: nightly, uid: 5d0c1f6e-0000-4000-8000-000000000004, controller: true}]
spec:
  queueName: vision
  podSets:
    - {name: main, count: 6, template: {spec: {containers: [{name: main, image: trainer, resources: {requests: {nvidia.com/gpu: 1}}}]}}}
---
apiVersion: v1
kind: Event
metadata: {name: notebook.1, namespace: vision}
involvedObject: {kind: Pod, namespace: vision, name: notebook, uid: 5d0c1f6e-0000-4000-8000-000000000005}
reason: Stopped
reportingComponent: pod-kueue-controller
lastTimestamp: "2026-03-20T09:12:00Z"
message: >-
  Preempted to accommodate a workload (UID: 5d0c1f6e-0000-4000-8000-000000000002, JobUID: 5d0c1f6e-0000-4000-8000-000000000001)
  due to prioritization in the ClusterQueue
---
apiVersion: v1
kind: Pod
metadata: {name: transcribe, namespace: speech}
spec:
  nodeName: h100-1
  containers: [{name: main, image: whisper, resources: {requests: {cpu: 8, nvidia.com/gpu: 2}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
