apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: soyops
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: soyops}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: soyops
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: soyops}
