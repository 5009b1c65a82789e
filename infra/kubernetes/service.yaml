apiVersion: apps/v1
kind: Deployment
metadata:
  name: soyops
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: soyops}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: soyops}
    spec:
      serviceAccountName: soyops-service
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: soyops}
      containers:
        - name: soyops
          image: soyops-serving
          workingDir: /workspace
          ports:
            - {name: http, containerPort: 3000}
          envFrom:
            - secretRef: {name: soyops}
          env:
            # Python would count the node's cores, and the service decodes a photo on each.
            - {name: PYTHON_CPU_COUNT, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
          resources:
            requests: {cpu: "1", memory: 1536Mi}
            limits: {cpu: "4", memory: 4Gi, ephemeral-storage: 9Gi}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 15
            timeoutSeconds: 5
            failureThreshold: 4
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}  # until no more requests are routed here
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /workspace, readOnly: true}
            - {name: home, mountPath: /home/soyops}
            - {name: uploads, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: soyops-settings}}
        - {name: home, emptyDir: {sizeLimit: 2Gi}}
        - {name: uploads, emptyDir: {sizeLimit: 7Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: soyops
spec:
  selector: {app.kubernetes.io/name: soyops}
  ports:
    - {name: http, port: 80, targetPort: http}
