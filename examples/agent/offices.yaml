# One address, and an allow-list for each port. It needs the chart's agent.enabled.
apiVersion: berth.dev/v1alpha1
kind: BalancerPool
metadata: {name: shared}
spec:
  driver:
    service: {provider: static, addresses: [203.0.113.1], agent: true}
  create: {max: 1}
  namespaces: ["*"]
---
apiVersion: v1
kind: Service
metadata:
  name: our-office
  annotations:
    berth.dev/pool: shared
    berth.dev/source-ranges: 192.0.2.100/32
spec:
  selector: {app: shop}
  ports:
    - {name: http, port: 8080}
---
apiVersion: v1
kind: Service
metadata:
  name: other-office
  annotations:
    berth.dev/pool: shared
    berth.dev/source-ranges: 198.51.100.0/24
spec:
  selector: {app: lobby}
  ports:
    - {name: http, port: 9090, targetPort: 8080}
