apiVersion: apps/v1
kind: Deployment
metadata:
  name: llamarelay-worker
spec:
  progressDeadlineSeconds: 3600
  strategy: # An old worker stops only once a new one has loaded the model and can take its answers over.
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: llamarelay-worker }
  template:
    metadata:
      labels: { app: llamarelay-worker }
    spec:
      enableServiceLinks: false # Or each Service here would add LLAMARELAY_* variables.
      automountServiceAccountToken: false
      shareProcessNamespace: true # As process 1, a worker would ignore SIGTERM while it downloads.
      terminationGracePeriodSeconds: 40 # LLAMARELAY_GRACE and a margin.
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: llamarelay-worker
          args: [worker]
          envFrom:
            - configMapRef: { name: llamarelay }
          env:
            - name: REDIS_PASSWORD
              valueFrom: { secretKeyRef: { name: llamarelay-secrets, key: redis-password } }
            - name: HF_TOKEN
              valueFrom: { secretKeyRef: { name: llamarelay-secrets, key: hf-token, optional: true } }
            - name: LLAMARELAY_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@llamarelay-redis:6379
          startupProbe: # An hour, for the download.
            exec:
              command: [sh, -c, 'find "$LLAMARELAY_HEALTH_FILE" -newermt "15 seconds ago" | grep -q .']
            initialDelaySeconds: 15 # Until then, the file may be that of a worker that crashed.
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 1800
          livenessProbe:
            exec:
              command: [sh, -c, 'find "$LLAMARELAY_HEALTH_FILE" -newermt "15 seconds ago" | grep -q .']
            timeoutSeconds: 5
          resources: # The worker takes its number of threads from the CPU limit.
            requests: { cpu: "4", memory: 6Gi }
            limits: { cpu: "4", memory: 6Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /models }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: models, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: llamarelay-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: llamarelay-worker }
