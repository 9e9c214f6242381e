# Its storage class must allow many writers. It holds users' prompts.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: llamarelay-prompts
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 100Gi }
