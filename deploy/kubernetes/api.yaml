apiVersion: apps/v1
kind: Deployment
metadata:
  name: llamarelay-api
spec:
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: llamarelay-api }
  template:
    metadata:
      labels: { app: llamarelay-api }
    spec:
      enableServiceLinks: false # Or each Service here would add LLAMARELAY_* variables.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45 # The preStop sleep, LLAMARELAY_GRACE and a margin.
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: llamarelay-api }
      containers:
        - name: api
          image: llamarelay-api
          args: [api]
          ports:
            - { name: http, containerPort: 8000 }
          envFrom:
            - configMapRef: { name: llamarelay }
          env:
            - name: REDIS_PASSWORD
              valueFrom: { secretKeyRef: { name: llamarelay-secrets, key: redis-password } }
            - name: CLIENT_KEYS
              valueFrom: { secretKeyRef: { name: llamarelay-secrets, key: api-keys } }
            - name: MONITOR_KEY
              valueFrom: { secretKeyRef: { name: llamarelay-secrets, key: monitor-key } }
            - name: LLAMARELAY_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@llamarelay-redis:6379
            - name: LLAMARELAY_API_KEY
              value: $(CLIENT_KEYS),$(MONITOR_KEY)
            - name: LLAMARELAY_DECLARE_MODEL # So that requests wait while there is no worker.
              valueFrom: { configMapKeyRef: { name: llamarelay, key: LLAMARELAY_NAME } }
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: # Proxies learn of a pod's end later than the pod does.
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: llamarelay-api
spec:
  selector: { app: llamarelay-api }
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: llamarelay-api
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: llamarelay-api }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 80 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: llamarelay-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: llamarelay-api }
