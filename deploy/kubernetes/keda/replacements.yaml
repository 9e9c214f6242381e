# The top kustomization applies these, since a component cannot see the namespace.
- source: { kind: Service, name: llamarelay-api, fieldPath: metadata.namespace }
  targets:
    - select: { kind: ScaledObject }
      fieldPaths: [spec.triggers.0.metadata.url]
      options: { delimiter: ., index: 1 }
- source: { kind: ConfigMap, name: llamarelay, fieldPath: data.LLAMARELAY_NAME }
  targets:
    - select: { kind: ScaledObject }
      fieldPaths: [spec.triggers.0.metadata.valueLocation]
      options: { delimiter: '"', index: 1 }
- source: { kind: ConfigMap, name: llamarelay, fieldPath: data.LLAMARELAY_SLOTS }
  targets:
    - select: { kind: ScaledObject }
      fieldPaths: [spec.triggers.0.metadata.targetValue]
