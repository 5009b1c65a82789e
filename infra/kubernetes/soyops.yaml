# Replace this with your workspace's soyops.yaml. The service reads data.group_by and evolution from it.
format_version: 1
