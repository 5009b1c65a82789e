apiVersion: v1
kind: Namespace
metadata:
  name: soyops
  labels:
    # Pipelines' pods, which Argo makes, meet only `baseline`.
    pod-security.kubernetes.io/enforce: baseline
    pod-security.kubernetes.io/warn: restricted
