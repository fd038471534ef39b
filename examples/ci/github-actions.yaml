# Copy to .github/workflows/ of the repository that holds your queues and your mapping.
name: queues

on:
  pull_request:
    paths: [mapping.yaml, snapshot.json, "queues/**"]
  schedule:
    - cron: "0 6 * * *"

permissions:
  contents: read

env:
  # A repository variable: the address of a Linux release archive of the importer.
  IMPORTER_ARCHIVE: ${{ vars.IMPORTER_ARCHIVE }}

defaults:
  run:
    shell: bash

jobs:
  # Lays the proposed queues over the output of `importer snapshot -A`, and fails if they put running work at risk.
  # It needs no credentials. A healthy cluster has the two allowed warnings: owners not yet handed over, and idle teams.
  offline:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: curl -fsSL "$IMPORTER_ARCHIVE" | sudo tar -xz -C /usr/local/bin importer
      - run: importer check -f snapshot.json -f queues --mapping mapping.yaml --strict --allow ReplacementsEscape,UnusedRule -o markdown >> "$GITHUB_STEP_SUMMARY"

  # Checks the cluster itself. The secret is a kubeconfig with no more than a reader role of examples/in-cluster.
  live:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: curl -fsSL "$IMPORTER_ARCHIVE" | sudo tar -xz -C /usr/local/bin importer
      - env:
          READER_KUBECONFIG: ${{ secrets.READER_KUBECONFIG }}
          KUBECONFIG: ${{ runner.temp }}/kubeconfig
        run: |
          (umask 077 && printenv READER_KUBECONFIG > "$KUBECONFIG")
          importer check -A --mapping mapping.yaml -o junit > report.xml
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: report.xml
