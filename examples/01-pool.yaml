# Up to three balancers from `berth driver nginx`, shared by every namespace.
apiVersion: berth.dev/v1alpha1
kind: BalancerPool
metadata:
  name: edge
spec:
  driver:
    webhook:
      url: http://127.0.0.1:9400
  create:
    max: 3
  namespaces: ["*"]
  ports:
    from: 1024
