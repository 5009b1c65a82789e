# The service needs nothing of Kubernetes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: soyops-service
automountServiceAccountToken: false
---
# For cluster.service_account: what Argo's and Kubeflow's wrappers around a task need.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: soyops-pipeline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: soyops-pipeline
rules:
  - {apiGroups: [argoproj.io], resources: [workflowtaskresults], verbs: [create, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kfp-launcher], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [mlpipeline-minio-artifact], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: soyops-pipeline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: soyops-pipeline}
subjects:
  - {kind: ServiceAccount, name: soyops-pipeline}
---
# Bind this to whoever uses --host on a multi-user Kubeflow.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: soyops-submitter
rules:
  - {apiGroups: [pipelines.kubeflow.org], resources: [experiments, runs], verbs: [create, get, list]}
  - {apiGroups: [pipelines.kubeflow.org], resources: [jobs], verbs: [create, get, list, delete]}
