# Include it from .gitlab-ci.yml of the repository that holds your queues and your mapping.
# Set the variable IMPORTER_ARCHIVE to the address of a Linux release archive of the importer.
.importer:
  image: alpine:3
  before_script:
    - wget -qO- "$IMPORTER_ARCHIVE" | tar -xz -C /usr/local/bin importer
  artifacts:
    when: always
    reports:
      junit: report.xml

# Lays the proposed queues over the output of `importer snapshot -A`, and fails if they put running work at risk.
# It needs no credentials. A healthy cluster has the two allowed warnings: owners not yet handed over, and idle teams.
queues-offline:
  extends: .importer
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - importer check -f snapshot.json -f queues --mapping mapping.yaml --strict --allow ReplacementsEscape,UnusedRule -o junit > report.xml

# Checks the cluster itself. READER_KUBECONFIG is a protected variable of type File: a kubeconfig with no more
# than a reader role of examples/in-cluster.
queues-live:
  extends: .importer
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - export KUBECONFIG="$READER_KUBECONFIG"
    - importer check -A --mapping mapping.yaml -o junit > report.xml
