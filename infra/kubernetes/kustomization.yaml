apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: soyops
resources: [namespace.yaml, service.yaml, scaling.yaml, network.yaml, access.yaml]
configMapGenerator:
  - {name: soyops-settings, files: [soyops.yaml]}
images:
  - {name: soyops-serving, newName: soyops-serving, newTag: 0.4.0}
