apiVersion: v1
kind: Namespace
metadata:
  name: hopwise
  labels: { pod-security.kubernetes.io/enforce: restricted }
