# The short form: a label's value on the left, its queue on the right. Pods without the label are out of scope.
#   importer check -n research --queuelabel team --mapping flat.yaml
vision: gpu
speech: gpu
platform: cpu
