# The same kind of cluster, with the mistakes that a first check usually finds. It exits 1.
#   importer check -f examples/cluster-with-errors.yaml --queuelabel queue
---
apiVersion: v1
kind: Node
metadata:
  name: a100-1
  labels: {gpu: a100}
---
apiVersion: v1
kind: Node
metadata:
  name: h100-1
  labels: {gpu: h100}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kueue-manager-config, namespace: kueue-system}
data:
  controller_manager_config.yaml: |
    apiVersion: config.kueue.x-k8s.io/v1beta2
    kind: Configuration
    integrations: {frameworks: [batch/job, pod]}
    resources: {excludeResourcePrefixes: [rdma/]}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: a100}
spec:
  nodeLabels: {gpu: a100}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: research}
spec:
  cohortName: company
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: a100
          resources:
            - {name: cpu, nominalQuota: 48}
            - {name: memory, nominalQuota: 384Gi}
            - {name: nvidia.com/gpu, nominalQuota: 4}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: serving}
spec:
  cohortName: company
  preemption: {reclaimWithinCohort: Any}
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: a100
          resources:
            - {name: cpu, nominalQuota: 48}
            - {name: memory, nominalQuota: 384Gi}
            - {name: nvidia.com/gpu, nominalQuota: 4}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: train, namespace: research}
spec: {clusterQueue: research}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: inference, namespace: serving}
spec: {clusterQueue: serving}
---
# The queue's name is misspelt.
apiVersion: v1
kind: Pod
metadata:
  name: ablation
  namespace: research
  labels: {queue: trian}
spec:
  nodeName: a100-1
  containers:
    - name: main
      image: registry.example/trainer:2.4
      resources:
        requests: {cpu: 4, memory: 32Gi}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
# No flavor describes this pod's node.
apiVersion: v1
kind: Pod
metadata:
  name: llm-finetune
  namespace: research
  labels: {queue: train}
spec:
  nodeName: h100-1
  containers:
    - name: main
      image: registry.example/trainer:2.4
      resources:
        requests: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 8}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
# This takes the queue past its quota, where another queue can reclaim it.
apiVersion: v1
kind: Pod
metadata:
  name: vision-pretrain
  namespace: research
  labels: {queue: train}
spec:
  nodeName: a100-1
  containers:
    - name: main
      image: registry.example/trainer:2.4
      resources:
        requests: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 6}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
# One member of a group of four.
apiVersion: v1
kind: Pod
metadata:
  name: rl-actor-0
  namespace: research
  labels: {queue: train, kueue.x-k8s.io/pod-group-name: rl}
  annotations: {kueue.x-k8s.io/pod-group-total-count: "4"}
spec:
  nodeName: a100-1
  containers:
    - name: main
      image: registry.example/trainer:2.4
      resources:
        requests: {cpu: 4, memory: 16Gi}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
# The queue has no quota for this resource.
apiVersion: v1
kind: Pod
metadata:
  name: transcoder
  namespace: serving
  labels: {queue: inference}
spec:
  nodeName: a100-1
  containers:
    - name: main
      image: registry.example/transcoder:3.1
      resources:
        requests: {cpu: 2, memory: 8Gi, ephemeral-storage: 50Gi}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
# Nothing is wrong with this one.
apiVersion: v1
kind: Pod
metadata:
  name: embeddings
  namespace: serving
  labels: {queue: inference}
spec:
  nodeName: a100-1
  containers:
    - name: main
      image: registry.example/embeddings:1.9
      resources:
        requests: {cpu: 6, memory: 48Gi, nvidia.com/gpu: 1}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
