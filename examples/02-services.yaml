# Two Services that both want port 8080. One keeps it, and the other gets 8081.
apiVersion: v1
kind: Service
metadata:
  name: lobby
  annotations:
    berth.dev/pool: edge
spec:
  selector: {app: lobby}
  ports:
    - {name: http, port: 8080}
---
apiVersion: v1
kind: Service
metadata:
  name: shop
  annotations:
    berth.dev/pool: edge
spec:
  selector: {app: shop}
  ports:
    - {name: http, port: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lobby
spec:
  replicas: 2
  selector:
    matchLabels: {app: lobby}
  template:
    metadata:
      labels: {app: lobby}
    spec:
      containers:
        - name: web
          image: example.com/lobby:1
          ports:
            - containerPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - name: web
          image: example.com/shop:1
          ports:
            - containerPort: 8080
