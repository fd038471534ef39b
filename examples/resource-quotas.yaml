# A cluster that is shared out by ResourceQuotas, for docs/from-resource-quotas.md.
apiVersion: v1
kind: Node
metadata: {name: h100-1, labels: {nvidia.com/gpu.product: H100}}
status: {allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}}
---
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
integrations: {frameworks: [batch/job, pod]}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: compute, namespace: vision}
spec:
  hard: {requests.cpu: "32", requests.nvidia.com/gpu: "4", services: "10"}
status:
  used: {requests.cpu: "8", requests.nvidia.com/gpu: "2", services: "1"}
---
apiVersion: v1
kind: Pod
metadata: {name: trainer, namespace: vision}
spec:
  nodeName: h100-1
  containers: [{name: main, image: trainer, resources: {requests: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 2}}}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
