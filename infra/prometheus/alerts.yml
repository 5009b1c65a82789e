groups:
  - name: soyops
    rules:
      - alert: SoyOpsDown
        expr: up{job="soyops"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The service at {{ $labels.instance }} does not answer."
          action: Start it again and read its log. If it runs, check that Prometheus sends its key.

      - alert: SoyOpsErrors
        expr: |
          sum by (instance) (rate(soyops_requests_total{status=~"5.."}[5m]))
            / sum by (instance) (rate(soyops_requests_total[5m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of the requests to {{ $labels.instance }} fail."
          action: Read the service's log. If it began with a new version, run `soyops models rollback`.

      - alert: SoyOpsOverloaded
        expr: sum by (instance) (rate(soyops_requests_total{status="429"}[1m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps turning requests away."
          action: Add cores or replicas, and make clients wait as Retry-After says.

      - alert: SoyOpsSlow
        expr: histogram_quantile(0.99, sum by (instance, model, le) (rate(soyops_request_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One in a hundred requests for {{ $labels.model }} takes over 5 s."
          action: See the dashboard's stages. A slow upload is the network; a long queue needs more cores.

      - alert: SoyOpsBadPhotos
        expr: |
          sum by (instance, model) (rate(soyops_photos_total{outcome="refused"}[10m]))
            / sum by (instance, model) (rate(soyops_photos_total[10m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of the photos for {{ $labels.model }} cannot be read."
          action: A camera or client sends broken files. The answers that it gets name the cause.

      - alert: SoyOpsDoubtfulCounts
        expr: |
          sum by (instance, model) (rate(soyops_warnings_total[10m]))
            / sum by (instance, model) (rate(soyops_photos_total{outcome="read"}[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the photos for {{ $labels.model }} get a warning that their counts may be wrong."
          action: The dashboard shows which kind of warning it is. Each photo's answer says what to do.

      - alert: SoyOpsRegistryUnreadable
        expr: time() - soyops_registry_read_timestamp_seconds > 45
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read the registry, so approvals and rollbacks do not reach it."
          action: Bring MLflow or its database back. The last good models keep serving meanwhile.

      - alert: SoyOpsChampionUnloadable
        expr: soyops_champion_unloadable == 1
        labels: {severity: critical}
        annotations:
          summary: "The champion of {{ $labels.model }} cannot be loaded."
          action: The log names the file. Restore it, or run `soyops models rollback`. The last good model keeps serving.

      - alert: SoyOpsCaptureFailing
        expr: increase(soyops_captures_total{outcome="failed"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Photos that name a field are not being kept for review.
          action: The log has the cause. Make room on the disk, or run `soyops doctor`.

      - alert: SoyOpsDrift
        expr: soyops_drift > 1 unless on (instance, model, signal) soyops_field_drift > 1
        labels: {severity: warning}
        annotations:
          summary: "Recent photos for {{ $labels.model }} are unlike its training photos in {{ $labels.signal }}."
          action: Check the camera and the light. If the field has changed, send its photos with its name, so that they can be reviewed.

      - alert: SoyOpsFieldDrift
        expr: soyops_field_drift > 1
        labels: {severity: warning}
        annotations:
          summary: "Recent photos of the field {{ $labels.field }} are unlike the training photos of {{ $labels.model }} in {{ $labels.signal }}."
          action: Check the camera and the light. If the field has changed, review its photos. `soyops evolve --watch` does the rest.
          # Put the address at which people reach the service here, if it is not the one that Prometheus scrapes.
          review: "http://{{ $labels.instance }}/review#queue={{ $labels.queue }}"

      - alert: SoyOpsDriftNotWatched
        expr: soyops_drift_watched == 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Drift is not measured for {{ $labels.model }}."
          action: A bundle of format 1 has no reference, so train again. Otherwise the log names a file to mend or delete.
