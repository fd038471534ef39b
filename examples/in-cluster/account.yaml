apiVersion: v1
kind: Namespace
metadata:
  name: pod-importer
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pod-importer
  namespace: pod-importer
