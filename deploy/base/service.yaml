apiVersion: v1
kind: Service
metadata:
  name: bcsdns
  labels: {app.kubernetes.io/name: bcsdns}
spec:
  selector: {app.kubernetes.io/name: bcsdns}
  ports:
  - {name: dns, port: 53, protocol: UDP}
  - {name: dns-tcp, port: 53, protocol: TCP}
  - {name: metrics, port: 9153, protocol: TCP}
