apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - claim.yaml

patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: llamarelay-worker
      spec:
        template:
          spec:
            containers:
              - name: worker
                env:
                  - { name: LLAMARELAY_CACHE_DIR, value: /prompts }
                  - { name: LLAMARELAY_CACHE_DISK_MB, value: "90000" } # Keep it below the claim's size.
                volumeMounts:
                  - { name: prompts, mountPath: /prompts }
            volumes:
              - name: prompts
                persistentVolumeClaim: { claimName: llamarelay-prompts }
