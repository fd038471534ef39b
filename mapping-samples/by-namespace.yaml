# Every rule that imports names its namespaces, so no -n is needed.
#   importer check --mapping by-namespace.yaml
- match:
    namespaces: [research, research-staging]
  toLocalQueue: training
- match:
    namespaces: [serving]
  toLocalQueue: inference
