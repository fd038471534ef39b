apiVersion: v1
kind: ConfigMap
metadata:
  name: pod-importer
  namespace: pod-importer
data:
  mapping.yaml: |
    - toQueueFromLabel: queue
    - skip: true
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pod-importer
  namespace: pod-importer
spec:
  # An import that was cut short goes on where it stopped, but the errors of a check need a person.
  backoffLimit: 2
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes: {operator: In, values: [1]}
  template:
    spec:
      serviceAccountName: pod-importer
      restartPolicy: Never
      # On SIGTERM the pods in flight are finished first.
      terminationGracePeriodSeconds: 180
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: importer
          # Build it from the Dockerfile beside this file, and push it to your registry.
          image: registry.example/pod-importer:latest
          # To import, apply the writer role, and replace `check` with `import, --yes`.
          args: [check, -A, --mapping=/etc/importer/mapping.yaml]
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: mapping, mountPath: /etc/importer, readOnly: true}
      volumes:
        - name: mapping
          configMap: {name: pod-importer}
