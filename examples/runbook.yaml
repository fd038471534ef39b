# The cluster of docs/runbook.md before its migration: Kueue runs, but there is no queue yet.
#   importer suggest -f examples/runbook.yaml --queues
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: kueue-system}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: search}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: speech}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: vision}}
  - {apiVersion: v1, kind: Node, metadata: {name: a100-1, labels: {gpu: a100}}}
  - {apiVersion: v1, kind: Node, metadata: {name: h100-1, labels: {gpu: h100}}}
  - {apiVersion: v1, kind: Node, metadata: {name: h100-2, labels: {gpu: h100}}}

  # Kueue, with its integrations for pods and Jobs on.
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: kueue-controller-manager, namespace: kueue-system}
    spec:
      replicas: 1
      selector: {matchLabels: {app: kueue}}
      template:
        metadata: {labels: {app: kueue}}
        spec:
          containers: [{name: manager, image: "registry.example/kueue:v0.19.2"}]
    status: {replicas: 1, readyReplicas: 1}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: kueue-manager-config, namespace: kueue-system}
    data:
      controller_manager_config.yaml: |
        apiVersion: config.kueue.x-k8s.io/v1beta2
        kind: Configuration
        integrations: {frameworks: [batch/job, pod]}

  # The search team serves a model from a Deployment.
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: ranker, namespace: search, uid: ranker}
    spec: &ranker
      replicas: 2
      selector: {matchLabels: {app: ranker}}
      template:
        metadata: {labels: {app: ranker}}
        spec:
          containers: &serve
            - name: main
              image: registry.example/ranker:1.9
              resources:
                requests: {cpu: 4, memory: 32Gi}
                limits: {nvidia.com/gpu: 1}
    status: {replicas: 2, readyReplicas: 2, updatedReplicas: 2}
  - apiVersion: apps/v1
    kind: ReplicaSet
    metadata:
      name: ranker-6d5f8
      namespace: search
      uid: ranker-6d5f8
      ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: ranker, uid: ranker, controller: true}]
    spec: *ranker
  - apiVersion: v1
    kind: Pod
    metadata:
      name: ranker-6d5f8-k2x7p
      namespace: search
      labels: {app: ranker}
      ownerReferences: &replicas
        - {apiVersion: apps/v1, kind: ReplicaSet, name: ranker-6d5f8, uid: ranker-6d5f8, controller: true}
    spec: {nodeName: a100-1, containers: *serve}
    status: &running {phase: Running, conditions: [{type: Ready, status: "True"}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: ranker-6d5f8-w9c4n, namespace: search, labels: {app: ranker}, ownerReferences: *replicas}
    spec: {nodeName: a100-1, containers: *serve}
    status: *running

  # The speech team has a notebook, which is a pod with no owner.
  - apiVersion: v1
    kind: Pod
    metadata: {name: notebook, namespace: speech, labels: {app: notebook}}
    spec:
      nodeName: a100-1
      containers:
        - name: main
          image: registry.example/notebook:4.2
          resources:
            requests: {cpu: 8, memory: 64Gi}
            limits: {nvidia.com/gpu: 2}
    status: *running

  # The vision team trains a model with a Job of two pods.
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: pretrain, namespace: vision, uid: pretrain}
    spec:
      parallelism: 2
      completions: 2
      template:
        spec:
          restartPolicy: Never
          containers: &train
            - name: main
              image: registry.example/trainer:2.4
              resources:
                requests: {cpu: 32, memory: 256Gi}
                limits: {nvidia.com/gpu: 4}
    status: {startTime: "2026-02-27T08:00:00Z", active: 2, ready: 2}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: pretrain-5hq8d
      namespace: vision
      ownerReferences: &workers [{apiVersion: batch/v1, kind: Job, name: pretrain, uid: pretrain, controller: true}]
    spec: {nodeName: h100-1, restartPolicy: Never, containers: *train}
    status: *running
  - apiVersion: v1
    kind: Pod
    metadata: {name: pretrain-t7m2v, namespace: vision, ownerReferences: *workers}
    spec: {nodeName: h100-2, restartPolicy: Never, containers: *train}
    status: *running
