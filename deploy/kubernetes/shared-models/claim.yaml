# Its storage class must allow many writers and file locks, as NFS 4 does.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: llamarelay-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 50Gi }
