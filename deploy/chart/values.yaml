image:
  # A released chart names the released image. From a checkout, name the one that you built.
  repository: berth
  # The chart's appVersion unless given.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Each switch brings an API's CRDs and permissions. Turning one off never deletes a CRD, and leaves
# that API's ports and backends as they are.
apis:
  pools: true
  lbcf: false
  # LBCF's first API group, lbcf.tke.cloud.tencent.com.
  lbcf-old: false
  clb-ingress: false
  # Gateway API's Gateway, TCPRoute and UDPRoute. Install its CRDs yourself.
  gateway: false

# With apis.gateway and a pool's name, the chart makes a GatewayClass for that pool.
gatewayClass:
  name: berth
  pool: ""

# Set to false if the CRDs are installed some other way.
installCRDs: true

# The second is a standby, which copies the log and takes over when the leader is lost. Each has its own volume,
# and its own node where there are two.
replicas: 2
# A Secret with the key `token`, with which the replicas know each other. Berth makes one unless given.
peerTokenSecret: ""

# Of each replica. The claims are kept when the chart is uninstalled.
volume:
  size: 2Gi
  # The cluster's default unless given.
  storageClass: ""

history:
  age: 400d
  size: 1GiB
  # A Secret with the key `tokens`. With it, the Service offers the console; without, use kubectl port-forward.
  tokenSecret: ""
  # Host names that the console answers to, besides the Service's.
  hosts: []
  # Write every record to standard output as JSON, for a log shipper.
  auditLog: false

log:
  format: text
  level: info

# A Secret with enforce-shared-lb's file under the key `config.json`.
sharedLbConfigSecret: ""
# That file's `port`. The Service RELEASE-shared-lb offers the old API on it, unless the file's `addr` is loopback.
sharedLbPort: 8080

extraArgs: []
extraEnv: []
extraEnvFrom: []

# There is no CPU limit, since throttling would delay backend changes. The memory request suits
# 10,000 pods, and the limit 100,000; see "Sizing" in docs/install.md.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}

# Adds PortClaims and the other tenant kinds to Kubernetes' view, edit and admin roles.
tenantRoles: true

# Refuses a change of a Service's type that would drop the source ranges of its shared ports and, in the modes Delegate
# and InPlace, edits that would hurt other tenants. It needs Kubernetes 1.30, and is left out before that.
serviceGuard: true

# Gives new LoadBalancer Services Berth's class, in namespaces with the label berth.dev/default-class: "true".
# It needs Kubernetes 1.36, or 1.34 with MutatingAdmissionPolicy turned on.
defaultClass: false

monitoring:
  # A ServiceMonitor and a PrometheusRule, for the Prometheus operator.
  operator: false
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false
  labels: {}

# The node agent, for pools that set driver.service.agent; see docs/agent.md.
agent:
  enabled: false
  # Its pods need the node's network and NET_ADMIN, so they have a namespace of their own.
  namespace: berth-agent
  createNamespace: true
  # On each node's address, for probes, metrics and the controller.
  port: 9404
  priorityClassName: system-node-critical
  extraArgs: []
  resources:
    requests: {cpu: 50m, memory: 64Mi}

# A bundled webhook driver, at http://RELEASE-driver.NAMESPACE:9400.
driver:
  # nginx or tencent; empty for none.
  kind: ""
  # A Secret with the key `token`. Name the same Secret in the pool.
  tokenSecret: ""
  # nginx: the IP addresses of one node, each of which is a balancer. It needs the node's network,
  # which the restricted and baseline Pod Security levels forbid.
  addresses: []
  # nginx: ports that pools must not grant. Change it if the cluster has another range of node ports.
  reservedPorts: "30000-32767"
  nodeSelector: {}
  tolerations: []
  # nginx gets a class of high priority unless one is given.
  priorityClassName: ""
  # Makes a drain of the driver's node wait until you delete its pod.
  disruptionBudget: false
  extraArgs: []
  # tencent: its region and credentials, as environment variables.
  extraEnvFrom: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
