apiVersion: 1
providers:
  - {name: soyops, type: file, options: {path: /dashboards}}
