# Runs verify every 15 minutes, and pushes its metrics. It needs account.yaml and a reader role from ../in-cluster.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: pod-importer-verify
  namespace: pod-importer
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # The next run is the retry, and one that hangs must not hold it up.
      backoffLimit: 0
      activeDeadlineSeconds: 600
      template:
        spec:
          serviceAccountName: pod-importer
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: verify
              # Build it from ../in-cluster/Dockerfile with --target with-curl, and push it to your registry.
              image: registry.example/pod-importer:with-curl
              env:
                - {name: PUSHGATEWAY, value: "http://pushgateway.example:9091"}
              # The verdict is in the metrics, so the Job fails only if the push does. Its own pod is in no queue.
              command:
                - sh
                - -c
                - >-
                  importer verify -A --exclude-namespaces pod-importer -o prometheus |
                  curl --fail --silent --show-error --max-time 60 --data-binary @- "$PUSHGATEWAY/metrics/job/pod-importer"
              resources:
                requests: {cpu: 250m, memory: 256Mi}
                limits: {memory: 1Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
