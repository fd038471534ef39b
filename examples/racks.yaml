# Three nodes in two racks, a flavor with that topology, and a group of two pods that asks to be in one rack.
#   importer check -f examples/racks.yaml --queuelabel queue --kueue-version 0.19.2
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: h100-1
      labels: {gpu: h100, example.com/rack: r1, kubernetes.io/hostname: h100-1}
    status:
      allocatable: {cpu: 96, nvidia.com/gpu: 8}
      conditions: [{type: Ready, status: "True"}]
  - apiVersion: v1
    kind: Node
    metadata:
      name: h100-2
      labels: {gpu: h100, example.com/rack: r1, kubernetes.io/hostname: h100-2}
    status:
      allocatable: {cpu: 96, nvidia.com/gpu: 8}
      conditions: [{type: Ready, status: "True"}]
  - apiVersion: v1
    kind: Node
    metadata:
      name: h100-3
      labels: {gpu: h100, example.com/rack: r2, kubernetes.io/hostname: h100-3}
    status:
      allocatable: {cpu: 96, nvidia.com/gpu: 8}
      conditions: [{type: Ready, status: "True"}]
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: Topology
    metadata: {name: racks}
    spec:
      levels: [{nodeLabel: example.com/rack}, {nodeLabel: kubernetes.io/hostname}]
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ResourceFlavor
    metadata: {name: h100}
    spec: {nodeLabels: {gpu: h100}, topologyName: racks}
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ClusterQueue
    metadata: {name: research}
    spec:
      namespaceSelector: {}
      resourceGroups:
        - coveredResources: [nvidia.com/gpu]
          flavors: [{name: h100, resources: [{name: nvidia.com/gpu, nominalQuota: 24}]}]
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: LocalQueue
    metadata: {name: train, namespace: research}
    spec: {clusterQueue: research}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: pretrain-0
      namespace: research
      labels: {queue: train, kueue.x-k8s.io/pod-group-name: pretrain, kueue.x-k8s.io/pod-group-pod-index: "0"}
      annotations:
        kueue.x-k8s.io/pod-group-total-count: "2"
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      nodeName: h100-1
      containers: [{name: main, image: "registry.example/trainer:2.4", resources: {limits: {nvidia.com/gpu: 8}}}]
    status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: pretrain-1
      namespace: research
      labels: {queue: train, kueue.x-k8s.io/pod-group-name: pretrain, kueue.x-k8s.io/pod-group-pod-index: "1"}
      annotations:
        kueue.x-k8s.io/pod-group-total-count: "2"
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      nodeName: h100-2
      containers: [{name: main, image: "registry.example/trainer:2.4", resources: {limits: {nvidia.com/gpu: 8}}}]
    status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
