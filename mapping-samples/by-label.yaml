# One queue for each value of a label. The first rule that matches a pod wins.
#   importer check -n research --mapping by-label.yaml
- match:
    labels: {team: vision}
  toLocalQueue: vision
- match:
    labels: {team: speech}
  toLocalQueue: speech
# Without this last rule any other pod is a NoMapping error, which is what a CI gate wants.
- skip: true
