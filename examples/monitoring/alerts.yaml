# A Prometheus rule file, for a verify that runs every 15 minutes. For the Prometheus Operator, it is a PrometheusRule's spec.
groups:
  - name: pod-importer
    rules:
      # Keep these two. The other rules only know what the last complete run saw.
      - alert: ImporterVerifyStale
        expr: time() - importer_verify_timestamp_seconds > 3600 or absent(importer_verify_timestamp_seconds)
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: No recent run of importer verify has reported.
          description: Look at the Jobs of the CronJob pod-importer-verify, and at their logs.
      - alert: ImporterVerifyIncomplete
        expr: importer_verify_complete == 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: importer verify starts, but does not reach its end.
          description: Its log says why, and what to do.

      # A run that fails writes no counts into a textfile, so each of these goes by the last one.
      - alert: ImporterPodsWouldBeDeleted
        expr: last_over_time(importer_verify_problems{code="WouldBeDeleted"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} running pods would be deleted."
          description: Run importer verify -A at once. Until it passes, do not start or restart the scheduler's controller.
      - alert: ImporterVerifyErrors
        expr: last_over_time(importer_verify_problems{severity="error",code!="WouldBeDeleted"}[1h]) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods or objects have the error {{ $labels.code }}."
          description: Run importer verify -A, which names them and says what to do.

      # A running controller deletes a pod within seconds, so most runs see only what has happened.
      - alert: ImporterWorkEvicted
        expr: last_over_time(importer_verify_problems{code="Evicted"}[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} pods or owners were preempted or evicted."
          description: Run importer verify -A within the hour, which says by what.
      - alert: ImporterPodsOutsideQueues
        expr: last_over_time(importer_verify_problems{code="Unmanaged"}[1h]) > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} pods run outside all queues."
          description: Run importer verify -A, which names them. Import them, or take them out of its scope.
      - alert: ImporterExemptionLeft
        expr: last_over_time(importer_verify_problems{code="ExemptionLeft"}[1h]) > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: A user is still exempt from Kueue's webhooks.
          description: Run importer verify -A, which prints the command that removes the exemption.
      - alert: ImporterVerifyCannotRead
        expr: last_over_time(importer_verify_not_checked{what=~".*could not be (read|listed).*"}[1h]) > 0
        for: 2h
        labels: {severity: info}
        annotations:
          summary: "Not checked: {{ $labels.what }}"
          description: Add that to the reader role, so that a clean run vouches for it too.
