# A small GPU cluster that Volcano shares out: two nodes, a tree of queues, a gang of three and two lone pods.
#   importer suggest --queues --from volcano -f examples/volcano.yaml
---
apiVersion: v1
kind: Node
metadata:
  name: a100-1
  labels: {gpu: a100}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: h100-1
  labels: {gpu: h100}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: volcano-scheduler-configmap, namespace: volcano-system}
data:
  volcano-scheduler.conf: |
    actions: enqueue, allocate, backfill, reclaim
    tiers:
      - plugins: [{name: priority}, {name: gang}, {name: conformance}]
      - plugins: [{name: predicates}, {name: capacity, enableHierarchy: true}, {name: nodeorder}]
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: root}
spec:
  weight: 1
status: {state: Open}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: default}
spec:
  parent: root
status: {state: Open}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: research}
spec:
  parent: root
  deserved: {nvidia.com/gpu: "12"}
  capability: {nvidia.com/gpu: "14"}
status: {state: Open}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: vision}
spec:
  parent: research
  weight: 2
  guarantee: {resource: {nvidia.com/gpu: "4"}}
  deserved: {cpu: "48", nvidia.com/gpu: "8"}
  capability: {cpu: "96", nvidia.com/gpu: "12"}
status: {state: Open}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: speech}
spec:
  parent: research
  priority: 5
  deserved: {nvidia.com/gpu: "2"}
status: {state: Open}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: train, namespace: vision}
spec: {queue: vision, minMember: 3}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: train-master-0
  namespace: vision
  annotations: {scheduling.k8s.io/group-name: train}
spec:
  schedulerName: volcano
  nodeName: a100-1
  containers:
    - name: main
      image: registry.example/work:1
      resources:
        requests: {cpu: "2", memory: 8Gi}
status:
  phase: Running
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Pod
metadata:
  name: train-worker-0
  namespace: vision
  annotations: {scheduling.k8s.io/group-name: train}
spec:
  schedulerName: volcano
  nodeName: h100-1
  containers:
    - name: main
      image: registry.example/work:1
      resources:
        requests: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "4"}
        limits: {nvidia.com/gpu: "4"}
status:
  phase: Running
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Pod
metadata:
  name: train-worker-1
  namespace: vision
  annotations: {scheduling.k8s.io/group-name: train}
spec:
  schedulerName: volcano
  nodeName: a100-1
  containers:
    - name: main
      image: registry.example/work:1
      resources:
        requests: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "2"}
        limits: {nvidia.com/gpu: "2"}
status:
  phase: Running
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: notebook, namespace: speech}
spec: {queue: speech, minMember: 1}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  namespace: speech
  annotations: {scheduling.k8s.io/group-name: notebook}
spec:
  schedulerName: volcano
  nodeName: a100-1
  containers:
    - name: main
      image: registry.example/work:1
      resources:
        requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "3"}
        limits: {nvidia.com/gpu: "3"}
status:
  phase: Running
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: etl, namespace: speech}
spec: {queue: default, minMember: 1}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: etl
  namespace: speech
  annotations: {scheduling.k8s.io/group-name: etl}
spec:
  schedulerName: volcano
  nodeName: h100-1
  containers:
    - name: main
      image: registry.example/work:1
      resources:
        requests: {cpu: "4", memory: 16Gi}
status:
  phase: Running
  conditions: [{type: Ready, status: "True"}]
