# A database behind a Gateway. It needs Gateway API's CRDs, `--apis pools,gateway` and a pool named edge.
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: berth
spec:
  controllerName: berth.dev/gateway
  parametersRef: {group: berth.dev, kind: BalancerPool, name: edge}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: orders
spec:
  gatewayClassName: berth
  listeners:
    - {name: sql, protocol: TCP, port: 5432}
---
apiVersion: gateway.networking.k8s.io/v1
kind: TCPRoute
metadata:
  name: orders
spec:
  parentRefs:
    - {name: orders, sectionName: sql}
  rules:
    - backendRefs:
        - {name: orders, port: 5432}
---
apiVersion: v1
kind: Service
metadata:
  name: orders
spec:
  selector: {app: orders}
  ports:
    - port: 5432
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      containers:
        - name: postgres
          image: postgres:18
          env:
            - {name: POSTGRES_PASSWORD, value: change-me}
          ports:
            - containerPort: 5432
