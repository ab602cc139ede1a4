# A public port for each pod, which it keeps through restarts and can read from a file.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: arena
spec:
  replicas: 2
  serviceName: arena
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: arena}
  template:
    metadata:
      labels: {app: arena}
      annotations:
        berth.dev/pool: edge
        berth.dev/ports: 7777/UDP
    spec:
      readinessGates:
        - conditionType: berth.dev/registered
      containers:
        - name: server
          image: example.com/arena:1
          ports:
            - {containerPort: 7777, protocol: UDP}
          volumeMounts:
            - {name: berth, mountPath: /etc/berth}
      volumes:
        - name: berth
          downwardAPI:
            items:
              - path: endpoints
                fieldRef:
                  fieldPath: metadata.annotations['berth.dev/endpoints']
