apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: soyops
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: soyops}
  policyTypes: [Ingress, Egress]
  ingress:
    # Give this label to the namespaces of your ingress controller and of Prometheus.
    - from:
        - namespaceSelector:
            matchLabels: {soyops/client: "true"}
      ports:
        - {port: http}
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    # MLflow and S3. Narrow this to their addresses.
    - ports:
        - {port: 443}
        - {port: 5000}
        - {port: 8333}
        - {port: 9000}
