# Two of Kubernetes' own Services. `kubectl apply` takes this same file.

# api.shop.svc.cluster.local: its cluster IP.
apiVersion: v1
kind: Service
metadata: {name: api, namespace: shop}
spec:
  clusterIP: 10.96.0.7
  ports:
  - {name: https, port: 443}
---
# queue.shop.svc.cluster.local: headless, so the addresses in its slices.
apiVersion: v1
kind: Service
metadata: {name: queue, namespace: shop}
spec:
  clusterIP: None
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: queue-1
  namespace: shop
  labels: {kubernetes.io/service-name: queue}
addressType: IPv4
endpoints:
- {addresses: [198.51.100.11], hostname: queue-0}
- {addresses: [198.51.100.12], hostname: queue-1}
ports:
- {name: amqp, port: 5672}
