apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: llamarelay-worker
spec:
  scaleTargetRef:
    name: llamarelay-worker
  minReplicaCount: 0
  maxReplicaCount: 8
  pollingInterval: 5 # How long the first request can wait before a worker is asked for.
  cooldownPeriod: 600 # Idle seconds before the last worker goes. The HPA that KEDA makes removes the others.
  triggers:
    - type: metrics-api
      metricType: AverageValue # So that workers = jobs / targetValue, rounded up.
      metadata:
        # KEDA asks from its own namespace. The kustomization fills in NAMESPACE, NAME and SLOTS.
        url: http://llamarelay-api.NAMESPACE.svc:8000/status
        valueLocation: models.#(name=="NAME").jobs
        targetValue: SLOTS
        authMode: bearer
      authenticationRef:
        name: llamarelay
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: llamarelay
spec:
  secretTargetRef:
    - { parameter: token, name: llamarelay-secrets, key: monitor-key }
