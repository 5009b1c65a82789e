#!/bin/sh
# S3 in the folder $1, with the bucket `soyops` and the key in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
# SeaweedFS's other services ask for no key, so they stay on loopback.
set -eu
: "${AWS_ACCESS_KEY_ID:?}" "${AWS_SECRET_ACCESS_KEY:?}"
folder=$1
shift
master=${MASTER_PORT:-9333}
make_bucket() { printf "s3.bucket.create -name soyops\ns3.bucket.list\n" | weed shell -master="127.0.0.1:$master"; }
(until make_bucket 2>&1 | grep -q "soyops.*size"; do sleep 1; done) &
exec weed server -dir="$folder" -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.port="${master%%.*}" -master.telemetry=false \
  -master.volumeSizeLimitMB=1024 -volume.max=0 -filer -s3 -s3.port.iceberg=0 "$@"
