# A small GPU cluster that Kueue has just been installed on: three nodes, two queues and six running pods.
#   importer check -f examples/cluster.yaml --queuelabel queue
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
kind: Node
metadata:
  name: h100-2
  labels: {gpu: h100}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kueue-controller-manager, namespace: kueue-system}
spec:
  replicas: 0
  template:
    spec:
      containers: [{name: manager, image: "registry.example/kueue:v0.19.2"}]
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
kind: ResourceFlavor
metadata: {name: h100}
spec:
  nodeLabels: {gpu: h100}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: research}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: a100
          resources:
            - {name: cpu, nominalQuota: 48}
            - {name: memory, nominalQuota: 384Gi}
            - {name: nvidia.com/gpu, nominalQuota: 4}
        - name: h100
          resources:
            - {name: cpu, nominalQuota: 192}
            - {name: memory, nominalQuota: 2Ti}
            - {name: nvidia.com/gpu, nominalQuota: 16}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: serving}
spec:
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
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: production}
value: 1000
---
apiVersion: v1
kind: Pod
metadata:
  name: llm-pretrain-0
  namespace: research
  labels: {queue: train, kueue.x-k8s.io/pod-group-name: llm-pretrain}
  annotations: {kueue.x-k8s.io/pod-group-total-count: "2"}
spec:
  nodeName: h100-1
  containers:
    - name: main
      image: registry.example/trainer:2.4
      resources:
        requests: {cpu: 64, memory: 640Gi, nvidia.com/gpu: 6, rdma/ib: 1}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: llm-pretrain-1
  namespace: research
  labels: {queue: train, kueue.x-k8s.io/pod-group-name: llm-pretrain}
  annotations: {kueue.x-k8s.io/pod-group-total-count: "2"}
spec:
  nodeName: h100-2
  containers:
    - name: main
      image: registry.example/trainer:2.4
      resources:
        requests: {cpu: 64, memory: 640Gi, nvidia.com/gpu: 6, rdma/ib: 1}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: vision-finetune
  namespace: research
  labels: {queue: train}
spec:
  nodeName: a100-1
  containers:
    - name: main
      image: registry.example/trainer:2.4
      resources:
        requests: {cpu: 16, memory: 128Gi, nvidia.com/gpu: 2}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: speech-eval
  namespace: research
  labels: {queue: train}
spec:
  nodeName: h100-2
  containers:
    - name: main
      image: registry.example/trainer:2.4
      resources:
        requests: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 1}
status: {phase: Running, conditions: [{type: Ready, status: "False"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: embeddings
  namespace: serving
  labels: {queue: inference}
spec:
  nodeName: a100-1
  priorityClassName: production
  containers:
    - name: main
      image: registry.example/embeddings:1.9
      resources:
        requests: {cpu: 6, memory: 48Gi, nvidia.com/gpu: 1}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: reranker
  namespace: serving
  labels: {queue: inference}
spec:
  nodeName: a100-1
  priorityClassName: production
  containers:
    - name: main
      image: registry.example/reranker:1.9
      resources:
        requests: {cpu: 6, memory: 48Gi, nvidia.com/gpu: 1}
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
