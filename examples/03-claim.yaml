# A claim for a Service that somebody else's chart owns, on a number that must not shift.
apiVersion: berth.dev/v1alpha1
kind: PortClaim
metadata:
  name: orders-db
spec:
  pool: edge
  target: {kind: Service, name: orders-postgresql}
  ports:
    - {port: 5432, protocol: TCP, externalPort: 15432}
  listener:
    idleTimeout: 30m
---
apiVersion: v1
kind: Service
metadata:
  name: orders-postgresql
spec:
  selector: {app: orders-postgresql}
  ports:
    - {name: pg, port: 5432}
---
apiVersion: v1
kind: Pod
metadata:
  name: orders-postgresql-0
  labels: {app: orders-postgresql}
spec:
  containers:
    - name: db
      image: example.com/postgresql:17
      ports:
        - containerPort: 5432
