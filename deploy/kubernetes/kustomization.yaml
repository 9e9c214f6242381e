# kubectl apply -k deploy/kubernetes, after making the Secret that docs/deployment.md describes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: llamarelay

resources:
  - api.yaml
  - worker.yaml
  - redis.yaml

components:
# - gpu            # One NVIDIA GPU for each worker.
# - keda           # Workers follow the load, down to none.
# - shared-models  # One download for all workers.
# - shared-prompt-cache # One prompt cache for all workers.

# Build the Dockerfile's targets, push them to your registry, and name them here.
images:
  - { name: llamarelay-api, newName: registry.example.com/llamarelay-api, newTag: 0.2.0 }
  - { name: llamarelay-worker, newName: registry.example.com/llamarelay-worker, newTag: 0.2.0 }
  - { name: llamarelay-worker-cuda, newName: registry.example.com/llamarelay-worker-cuda, newTag: 0.2.0 }

# Any variable of docs/settings.md. A change rolls the pods.
configMapGenerator:
  - name: llamarelay
    literals:
      - LLAMARELAY_MODEL=HuggingFaceTB/SmolLM2-1.7B-Instruct
      - LLAMARELAY_NAME=HuggingFaceTB/SmolLM2-1.7B-Instruct # Required here: pods and KEDA go by it.
      - LLAMARELAY_SLOTS=16
      - LLAMARELAY_QUEUE_TIMEOUT=900 # Long enough for a worker to start from nothing.
      - LLAMARELAY_LOG_FORMAT=json

labels:
  - pairs:
      app.kubernetes.io/name: llamarelay

replacements:
  - path: keda/replacements.yaml # Does nothing without that component.
