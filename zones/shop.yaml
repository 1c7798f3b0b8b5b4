# Two services in the namespace "shop". `kubectl apply` takes this same file.

# web.shop.svc.local.bcs.com: the addresses of its two instances.
apiVersion: bkbcs.tencent.com/v2
kind: BcsEndpoint
metadata: {name: web, namespace: shop}
spec:
  metadata: {name: web, namespace: shop}
  eps:
  - containerIP: 198.51.100.1
    targetRef: {name: web-0}
    ports:
    - {name: http, protocol: TCP, containerPort: 8080}
  - containerIP: 198.51.100.2
    targetRef: {name: web-1}
    ports:
    - {name: http, protocol: TCP, containerPort: 8080}
---
# db.shop.svc.local.bcs.com: fixed addresses, one of them taken from example.test.zone.
apiVersion: bkbcs.tencent.com/v2
kind: BcsService
metadata: {name: db, namespace: shop}
spec:
  metadata: {name: db, namespace: shop}
  spec:
    type: ClusterIP
    clusterIP: [203.0.113.5, "2001:db8::5", standby.example.test]
    ports:
    - {name: sql, protocol: TCP, servicePort: 5432}
