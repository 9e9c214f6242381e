# One Redis, which answers outlive a restart of. For failover, leave this file out and use Sentinel.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: llamarelay-redis
spec:
  serviceName: llamarelay-redis
  selector:
    matchLabels: { app: llamarelay-redis }
  template:
    metadata:
      labels: { app: llamarelay-redis }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: redis
          image: redis:7.4-alpine
          command: [redis-server]
          args:
            - --requirepass
            - $(REDISCLI_AUTH)
            - --appendonly
            - "yes"
            - --save
            - ""
            - --maxmemory
            - 1gb
            - --maxmemory-policy
            - noeviction
          env:
            - name: REDISCLI_AUTH
              valueFrom: { secretKeyRef: { name: llamarelay-secrets, key: redis-password } }
          ports:
            - { name: redis, containerPort: 6379 }
          readinessProbe:
            exec: { command: [sh, -c, redis-cli ping | grep -q PONG] }
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            tcpSocket: { port: redis }
          resources: # Rewriting the append-only file can double its memory.
            requests: { cpu: 250m, memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 5Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: llamarelay-redis
spec: # Not headless: its address stays the same across a restart, so no DNS cache is waited out.
  selector: { app: llamarelay-redis }
  ports:
    - { name: redis, port: 6379, targetPort: redis }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: llamarelay-redis
spec:
  podSelector:
    matchLabels: { app: llamarelay-redis }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - { key: app, operator: In, values: [llamarelay-api, llamarelay-worker] }
      ports:
        - port: redis
