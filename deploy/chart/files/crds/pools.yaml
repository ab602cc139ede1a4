---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: balancerpools.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: BalancerPool
    plural: balancerpools
    shortNames:
    - bp
    singular: balancerpool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.balancers
      name: Balancers
      type: integer
    - jsonPath: .status.used
      name: Used
      type: integer
    - jsonPath: .status.capacity
      name: Capacity
      type: integer
    - jsonPath: .status.waiting
      name: Waiting
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.cooling
      name: Cooling
      priority: 1
      type: integer
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A class of shared load balancers that Services and Pods claim ports on.
        properties:
          spec:
            description: Where balancers come from, who may claim ports on them, and by which rules.
            properties:
              batchWindow:
                description: >-
                  Collects backend registrations for this long and sends them together. Removals
                  never wait.
                maxLength: 32
                nullable: true
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h))+)$
                type: string
              create:
                description: Lets Berth create balancers. Without it, only those in `existing` are used.
                nullable: true
                properties:
                  max:
                    description: The most balancers to create for the whole pool. Each costs money.
                    minimum: 0.0
                    type: integer
                  parameters:
                    description: >-
                      A webhook's lbSpec, or the cloud's own create request. It is logged, so keep
                      secrets out.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - max
                type: object
              dns:
                description: Gives each claim a DNS name, through external-dns.
                nullable: true
                properties:
                  domain:
                    description: Each claim gets the name CLAIM.NAMESPACE.DOMAIN.
                    maxLength: 253
                    minLength: 1
                    type: string
                  ttl:
                    description: >-
                      How long a resolver may keep an answer, in seconds or as a duration such as 5m;
                      60 unless given.
                    maxLength: 32
                    nullable: true
                    x-kubernetes-int-or-string: true
                required:
                - domain
                type: object
              driver:
                description: What makes and changes the balancers. Give exactly one; its kind cannot change.
                properties:
                  alibaba:
                    description: Alibaba Cloud SLB, for Delegate and InPlace.
                    nullable: true
                    properties:
                      endpoint:
                        description: The API's host or URL, if it is not the region's own.
                        nullable: true
                        type: string
                      region:
                        description: Such as cn-hangzhou.
                        type: string
                      secretName:
                        description: >-
                          A Secret in Berth's namespace with accessKeyId, accessKeySecret and,
                          optionally, securityToken.
                        type: string
                    required:
                    - region
                    - secretName
                    type: object
                  fake:
                    description: Makes ids and nothing else, for trying Delegate and InPlace.
                    nullable: true
                    type: object
                  huawei:
                    description: Huawei Cloud ELB, for Delegate and InPlace.
                    nullable: true
                    properties:
                      controller:
                        description: "Whose controller serves the cluster's LoadBalancer Services: cce (the default) or openSource."
                        enum:
                        - cce
                        - openSource
                        - null
                        nullable: true
                        type: string
                      endpoint:
                        description: The API's host or URL, if it is not the region's own.
                        nullable: true
                        type: string
                      projectId:
                        description: The account's project in that region.
                        type: string
                      region:
                        description: Such as cn-north-4.
                        type: string
                      secretName:
                        description: >-
                          A Secret in Berth's namespace with accessKeyId, accessKeySecret and,
                          optionally, securityToken.
                        type: string
                      vpcEndpoint:
                        description: >-
                          The API that gives a shared instance its public IP. By default, the endpoint
                          with vpc for elb.
                        nullable: true
                        type: string
                    required:
                    - projectId
                    - region
                    - secretName
                    type: object
                  service:
                    description: The cluster's own LoadBalancer Services, whatever serves them.
                    nullable: true
                    properties:
                      addresses:
                        description: A new balancer asks for the first of these IP addresses that is unused.
                        items:
                          maxLength: 64
                          type: string
                        maxItems: 256
                        type: array
                      agent:
                        description: >-
                          Has the node agents carry the ports in kube-proxy's place. Pods then see their
                          clients' addresses, and each port has its own source ranges.
                        type: boolean
                      allowHostNetwork:
                        description: >-
                          Lets a hostNetwork pod be a backend. Its owner can then publish any port of its
                          node.
                        type: boolean
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations for the Services.
                        type: object
                      declarePorts:
                        description: >-
                          Lists the pool's whole range on each Service from the start, so that a claim
                          changes no Service.
                        type: boolean
                      ipFamily:
                        description: >-
                          The family of the balancers' addresses; that of addresses, or else the
                          cluster's first, unless given.
                        enum:
                        - IPv4
                        - IPv6
                        - null
                        nullable: true
                        type: string
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels for the Services.
                        type: object
                      loadBalancerClass:
                        description: The Services' class; the provider's unless given, and none if empty.
                        maxLength: 317
                        nullable: true
                        type: string
                      maxFirewallRules:
                        description: >-
                          The rules that a balancer's firewall may have, if your quota is not the
                          provider's usual one.
                        minimum: 1.0
                        nullable: true
                        type: integer
                      maxListsPerNamespace:
                        description: >-
                          How many balancers the source ranges of one namespace's claims may take; 2
                          unless given.
                        minimum: 0.0
                        nullable: true
                        type: integer
                      nodePorts:
                        description: Whether each port gets a node port; as the provider needs unless given.
                        nullable: true
                        type: boolean
                      protocols:
                        description: The protocols that may be claimed; TCP and UDP unless given.
                        items:
                          enum:
                          - TCP
                          - UDP
                          type: string
                        maxItems: 2
                        type: array
                      provider:
                        description: >-
                          What serves the cluster's LoadBalancer Services. Unless it is given, a new pool
                          recognises it. With static, Berth publishes one of addresses itself, and your
                          network must bring it to the nodes.
                        enum:
                        - generic
                        - static
                        - metallb
                        - cilium
                        - kube-vip
                        - k3s
                        - aws
                        - aws-ip
                        - gke
                        - azure
                        - hetzner
                        - digitalocean
                        - oci
                        - null
                        nullable: true
                        type: string
                      registrationDelay:
                        description: >-
                          How long the provider takes to send traffic to a new pod; 3m for aws-ip unless
                          given, and otherwise none.
                        maxLength: 32
                        nullable: true
                        pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h))+)$
                        type: string
                      trustSourceRanges:
                        description: >-
                          Says whether the provider enforces source ranges and no client can reach a node
                          port. Where Berth cannot know that, it opens a restricted port only if this is
                          true.
                        nullable: true
                        type: boolean
                    type: object
                  tencent:
                    description: Tencent Cloud CLB.
                    nullable: true
                    properties:
                      backendMode:
                        description: >-
                          Register backends as machines (cvm) or as IPs (eni). By default nodes are
                          machines and the rest IPs.
                        enum:
                        - cvm
                        - eni
                        - null
                        nullable: true
                        type: string
                      cvmEndpoint:
                        description: >-
                          The API that finds a machine by its IP. By default, the endpoint with cvm for
                          clb.
                        nullable: true
                        type: string
                      endpoint:
                        description: The API's host or URL. By default, clb.tencentcloudapi.com.
                        nullable: true
                        type: string
                      region:
                        description: Such as ap-guangzhou.
                        type: string
                      secretName:
                        description: >-
                          A Secret in Berth's namespace with accessKeyId, accessKeySecret and,
                          optionally, securityToken.
                        type: string
                    required:
                    - region
                    - secretName
                    type: object
                  webhook:
                    description: A server that speaks the webhook protocol, such as `berth driver nginx`.
                    nullable: true
                    properties:
                      callsPerSecond:
                        description: The most calls to start in a second, over all balancers; no limit unless given.
                        minimum: 1.0
                        nullable: true
                        type: integer
                      secretName:
                        description: A Secret in Berth's namespace, with a bearer `token`, a `ca.crt`, or both.
                        nullable: true
                        type: string
                      timeout:
                        description: How long one call may take; 10s unless given.
                        maxLength: 32
                        nullable: true
                        pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h))+)$
                        type: string
                      url:
                        description: Hooks are posted to this URL with their name appended.
                        maxLength: 2048
                        pattern: ^https?://[^@\s]+$
                        type: string
                    required:
                    - url
                    type: object
                type: object
                x-kubernetes-validations:
                - message: give exactly one of webhook, tencent, alibaba, huawei, service and fake
                  rule: "[has(self.webhook), has(self.tencent), has(self.alibaba), has(self.huawei), has(self.service), has(self.fake)].exists_one(given, given)"
                - message: the kind of driver cannot change
                  rule: >-
                    has(self.webhook) == has(oldSelf.webhook) && has(self.tencent) ==
                    has(oldSelf.tencent) && has(self.alibaba) == has(oldSelf.alibaba) && has(self.huawei) ==
                    has(oldSelf.huawei) && has(self.service) == has(oldSelf.service)
              existing:
                description: "Balancers to use as they are, each as the driver knows it, such as `{id: lb-1234}`. They are never deleted; one that is removed here is cordoned."
                items:
                  additionalProperties:
                    type: string
                  type: object
                maxItems: 1000
                type: array
              externalBackends:
                description: >-
                  The networks outside the cluster that a Service without a selector may send
                  traffic to, as CIDRs.
                items:
                  maxLength: 64
                  type: string
                maxItems: 100
                type: array
              listener:
                description: The default settings of each listener.
                properties:
                  healthCheck:
                    description: How the balancer probes backends.
                    nullable: true
                    properties:
                      enabled:
                        default: true
                        description: Whether backends are probed.
                        type: boolean
                      healthNum:
                        description: Successes in a row that make a backend healthy.
                        maximum: 10.0
                        minimum: 2.0
                        nullable: true
                        type: integer
                      intervalTime:
                        description: Seconds between probes.
                        maximum: 300.0
                        minimum: 2.0
                        nullable: true
                        type: integer
                      timeout:
                        description: Seconds to wait for an answer.
                        maximum: 60.0
                        minimum: 2.0
                        nullable: true
                        type: integer
                      unHealthNum:
                        description: Failures in a row that make a backend unhealthy.
                        maximum: 10.0
                        minimum: 2.0
                        nullable: true
                        type: integer
                    type: object
                  idleTimeout:
                    description: How long a silent connection stays open, such as 5m.
                    maxLength: 32
                    nullable: true
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h))+)$
                    type: string
                  proxyProtocol:
                    description: Whether backends get the client's address in a PROXY protocol header.
                    nullable: true
                    type: boolean
                  scheduler:
                    description: How connections are shared among backends.
                    enum:
                    - wrr
                    - least_conn
                    - ip_hash
                    - null
                    nullable: true
                    type: string
                  sourceRanges:
                    description: >-
                      The client networks that may connect, as CIDRs. A port has no backends unless
                      the driver enforces them.
                    items:
                      maxLength: 43
                      type: string
                    maxItems: 100
                    type: array
                type: object
              maxListeners:
                default: 50
                description: The listeners that one balancer holds, foreign ones included.
                maximum: 1000.0
                minimum: 1.0
                type: integer
              maxPortsPerNamespace:
                description: The most ports that one namespace may hold in this pool.
                minimum: 0.0
                nullable: true
                type: integer
              mode:
                default: Direct
                description: "Who makes listeners: Berth (Direct), or the cloud's own controller, from a companion Service (Delegate) or from the user's Service, rewritten (InPlace). It cannot change."
                enum:
                - Direct
                - Delegate
                - InPlace
                type: string
                x-kubernetes-validations:
                - message: the mode cannot change
                  rule: self == oldSelf
              namespaceSelector:
                description: Namespaces with these labels may claim too.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              namespaces:
                description: The namespaces that may claim; "*" for all.
                items:
                  type: string
                nullable: true
                type: array
              placement:
                default: Pack
                description: Whether a claim goes to the fullest balancer that fits, or the emptiest.
                enum:
                - Pack
                - Spread
                type: string
              portCooldown:
                default: 10m
                description: How long a released port stays reserved for its last owner.
                maxLength: 32
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h))+)$
                type: string
              ports:
                default:
                  blocked: []
                  from: 1
                  to: 65535
                description: The numbers that may be granted.
                properties:
                  blocked:
                    default: []
                    description: Numbers that are never granted.
                    items:
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                    maxItems: 10000
                    type: array
                  from:
                    default: 1
                    description: The lowest number.
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                  to:
                    default: 65535
                    description: The highest number.
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: from must not be above to
                  rule: self.from <= self.to
              private:
                description: >-
                  Says that its balancers cannot be reached from the internet, so that it takes
                  Services which ask for that.
                type: boolean
              reclaimPolicy:
                default: Retain
                description: "Delete: delete empty balancers that Berth created."
                enum:
                - Retain
                - Delete
                type: string
              retireEmpty:
                description: "With Retain: empty balancers that Berth created leave the pool, and are left running."
                type: boolean
              rules:
                description: How ClbIngress rules are served.
                properties:
                  crossNamespace:
                    default: false
                    description: Whether a rule may point at a Service in another namespace.
                    type: boolean
                  registry:
                    default: Kubernetes
                    description: "Where backends are found: Kubernetes' Services and Pods, or AppSvc and AppNode objects."
                    enum:
                    - Kubernetes
                    - Custom
                    type: string
                type: object
              serviceSelector:
                description: Services with these labels claim without an annotation.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              serviceTypes:
                description: >-
                  The selector takes only Services of these types. One that has its ports keeps
                  them when its type changes.
                items:
                  enum:
                  - ClusterIP
                  - NodePort
                  - LoadBalancer
                  type: string
                maxItems: 3
                type: array
              sharing:
                default: Cluster
                description: "Namespace: namespaces never share a balancer."
                enum:
                - Cluster
                - Namespace
                type: string
              targetType:
                default: Pod
                description: Whether traffic goes to pods or to node ports.
                enum:
                - Pod
                - NodePort
                type: string
            required:
            - driver
            type: object
            x-kubernetes-validations:
            - message: "say who may claim: namespaces ([\"*\"] for all) or namespaceSelector"
              rule: has(self.namespaces) || has(self.namespaceSelector)
          status:
            nullable: true
            properties:
              balancers:
                default: 0
                description: The balancers in the pool.
                minimum: 0.0
                type: integer
              capacity:
                default: 0
                description: >-
                  Those, and all that new claims could get now, also on balancers that it may
                  still create. It counts the port range, cooling ports and cordons.
                minimum: 0.0
                type: integer
              claims:
                default: 0
                description: The claims that have a place.
                minimum: 0.0
                type: integer
              conditions:
                default: []
                description: >-
                  Ready is False if the spec is unusable, the driver fails, or the pool is being
                  deleted.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      nullable: true
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this is about.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              cooling:
                default: 0
                description: The released ports that only their last owner may have.
                minimum: 0.0
                type: integer
              provider:
                description: >-
                  What serves the Services of the service driver, as the pool names it or as
                  Berth has recognised it.
                enum:
                - generic
                - static
                - metallb
                - cilium
                - kube-vip
                - k3s
                - aws
                - aws-ip
                - gke
                - azure
                - hetzner
                - digitalocean
                - oci
                - null
                nullable: true
                type: string
              used:
                default: 0
                description: The listener slots in use.
                minimum: 0.0
                type: integer
              waiting:
                default: 0
                description: The claims that wait for one.
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: BalancerPool
        type: object
        x-kubernetes-validations:
        - message: a pool's name has at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: balancers.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Balancer
    plural: balancers
    singular: balancer
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.pool
      name: Pool
      type: string
    - jsonPath: .status.address
      name: Address
      type: string
    - jsonPath: .status.used
      name: Used
      type: integer
    - jsonPath: .status.settings.maxListeners
      name: Max
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.handle.id
      name: ID
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          One load balancer of a pool. Berth makes it, and recovers from its status if
          the log is lost.
        properties:
          spec:
            description: What an operator may ask of a balancer.
            properties:
              abandon:
                description: >-
                  Record ids of listeners, or of the balancer, whose removal is to count as done
                  without the driver.
                items:
                  type: string
                maxItems: 2000
                type: array
              drain:
                description: >-
                  Moves every claim to another balancer. Each gets its new listeners before it
                  loses the old.
                type: boolean
              unschedulable:
                description: "Cordons it: it keeps its claims and takes no new ones."
                type: boolean
            type: object
          status:
            nullable: true
            properties:
              address:
                description: Its public IP address or host name.
                nullable: true
                type: string
              conditions:
                default: []
                description: "Ready: it exists and its driver answers. NoOrphans appears only while it is False, and Draining while a drain has claims left, with what they wait for."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      nullable: true
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this is about.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              cooling:
                description: Released ports that only their last owner may have.
                items:
                  description: A port, as it was asked for and as it was granted.
                  properties:
                    claim:
                      description: Who asked, as kind/namespace/name.
                      type: string
                    destination:
                      description: Where a ClbIngress rule sends its traffic.
                      nullable: true
                      properties:
                        namespace:
                          description: The Service's namespace.
                          type: string
                        ordinal:
                          description: In place of a port, one pod of the Service's StatefulSet.
                          maximum: 65535.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        port:
                          description: The Service's port.
                          maximum: 65535.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        service:
                          description: The Service's name.
                          type: string
                      required:
                      - namespace
                      - service
                      type: object
                    exact:
                      description: The number that it insists on.
                      maximum: 65535.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    externalPort:
                      description: The number that it got.
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                    host:
                      description: An HTTP rule's host name.
                      nullable: true
                      type: string
                    inheritedMillis:
                      description: "Set if another balancer released it at this address: how long that one's pool lets a port cool."
                      format: int64
                      nullable: true
                      type: integer
                    name:
                      description: The port's name in the claim.
                      type: string
                    path:
                      description: An HTTP rule's path.
                      nullable: true
                      type: string
                    pinnedTarget:
                      description: Present if the Service's targetPort is kept as it first was.
                      nullable: true
                      properties:
                        port:
                          description: The targetPort; absent if that is the granted number.
                          maximum: 65535.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                      type: object
                    port:
                      description: The number that it wanted.
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                    protocol:
                      description: TCP, UDP, HTTP or HTTPS.
                      type: string
                    run:
                      description: The first wanted number of its run of consecutive ports.
                      maximum: 65535.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    settings:
                      additionalProperties:
                        type: string
                      description: The listener's settings, as the driver gets them.
                      type: object
                    until:
                      description: When others may have it.
                      type: string
                  required:
                  - claim
                  - externalPort
                  - name
                  - port
                  - protocol
                  - until
                  type: object
                type: array
              epoch:
                description: The epoch of the last log record that this status reflects.
                minimum: 0.0
                type: integer
              foreign:
                description: Listeners that Berth leaves alone.
                items:
                  type: string
                type: array
              grants:
                description: The ports that are held.
                items:
                  description: A port, as it was asked for and as it was granted.
                  properties:
                    adopted:
                      description: Whether another tool made the listener.
                      type: boolean
                    awaited:
                      description: Whether the cloud's own controller has yet to make the listener.
                      type: boolean
                    claim:
                      description: Who asked, as kind/namespace/name.
                      type: string
                    destination:
                      description: Where a ClbIngress rule sends its traffic.
                      nullable: true
                      properties:
                        namespace:
                          description: The Service's namespace.
                          type: string
                        ordinal:
                          description: In place of a port, one pod of the Service's StatefulSet.
                          maximum: 65535.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        port:
                          description: The Service's port.
                          maximum: 65535.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        service:
                          description: The Service's name.
                          type: string
                      required:
                      - namespace
                      - service
                      type: object
                    epoch:
                      description: The epoch of the log record that granted it.
                      minimum: 0.0
                      type: integer
                    exact:
                      description: The number that it insists on.
                      maximum: 65535.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    externalPort:
                      description: The number that it got.
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                    granted:
                      description: When the port was granted.
                      type: string
                    handle:
                      additionalProperties:
                        type: string
                      description: What the driver knows the listener by, once it exists.
                      nullable: true
                      type: object
                    host:
                      description: An HTTP rule's host name.
                      nullable: true
                      type: string
                    name:
                      description: The port's name in the claim.
                      type: string
                    outdated:
                      description: Whether the driver has yet to get the settings.
                      type: boolean
                    path:
                      description: An HTTP rule's path.
                      nullable: true
                      type: string
                    pinnedTarget:
                      description: Present if the Service's targetPort is kept as it first was.
                      nullable: true
                      properties:
                        port:
                          description: The targetPort; absent if that is the granted number.
                          maximum: 65535.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                      type: object
                    placement:
                      description: What decided where the port is.
                      properties:
                        address:
                          description: The balancer's address, if the claim names one.
                          nullable: true
                          type: string
                        class:
                          description: The GatewayClass by which a Gateway came to this pool.
                          nullable: true
                          type: string
                        host:
                          description: The claim's DNS name.
                          nullable: true
                          type: string
                        number:
                          description: The number that its pools agreed on, or that it wanted to keep in a move.
                          maximum: 65535.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        ownRanges:
                          description: >-
                            The claim's own source ranges, with commas between, where a balancer has one
                            list. Empty for everyone.
                          nullable: true
                          type: string
                        pools:
                          description: The pools in which the claim has the same numbers, if it has several.
                          items:
                            type: string
                          type: array
                        stay:
                          description: Whether a drain has to leave it for now.
                          type: boolean
                      type: object
                    port:
                      description: The number that it wanted.
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                    protocol:
                      description: TCP, UDP, HTTP or HTTPS.
                      type: string
                    recordID:
                      description: The id of the listener's creation.
                      type: string
                    released:
                      description: When its owner gave it up. It is listed until its listener is gone.
                      nullable: true
                      type: string
                    run:
                      description: The first wanted number of its run of consecutive ports.
                      maximum: 65535.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    sequence:
                      description: That record's sequence number.
                      minimum: 0.0
                      type: integer
                    serving:
                      description: When its listener was confirmed.
                      nullable: true
                      type: string
                    settings:
                      additionalProperties:
                        type: string
                      description: The listener's settings, as the driver gets them.
                      type: object
                    target:
                      description: What a hand-written claim points at.
                      nullable: true
                      type: string
                    uid:
                      description: The UID of the object that asked.
                      type: string
                    unenforced:
                      description: Settings that the driver cannot enforce.
                      items:
                        type: string
                      type: array
                    widensFrom:
                      description: "While its source ranges widen: those that it had, with commas between."
                      nullable: true
                      type: string
                  required:
                  - claim
                  - epoch
                  - externalPort
                  - granted
                  - name
                  - port
                  - protocol
                  - recordID
                  - sequence
                  - uid
                  type: object
                type: array
              handle:
                additionalProperties:
                  type: string
                description: What the driver knows it by.
                nullable: true
                type: object
              pool:
                description: Its BalancerPool.
                type: string
              recordID:
                description: The id of its creation; absent if it is one of the pool's existing balancers.
                nullable: true
                type: string
              sequence:
                description: That record's sequence number.
                minimum: 0.0
                type: integer
              settings:
                description: What it takes from its pool.
                properties:
                  batchWindowMillis:
                    description: How long registrations are collected.
                    format: int64
                    type: integer
                  cooldownMillis:
                    description: How long a released port cools.
                    format: int64
                    type: integer
                  delisted:
                    description: Whether the pool no longer lists it.
                    type: boolean
                  driver:
                    description: The pool's driver and mode, as JSON.
                    type: string
                  everyPort:
                    description: What the pool sets for all its listeners.
                    properties:
                      oneList:
                        description: Whether claims share it only if their own source ranges are equal.
                        type: boolean
                      sourceRanges:
                        description: The client networks that may connect.
                        items:
                          type: string
                        type: array
                      sticky:
                        description: Whether a client stays with one backend.
                        type: boolean
                    type: object
                  maxFirewallRules:
                    description: The rules that its firewall may have.
                    minimum: 0.0
                    nullable: true
                    type: integer
                  maxListeners:
                    description: The listeners that it may hold.
                    minimum: 0.0
                    type: integer
                  parameters:
                    description: The request that creates it, as JSON.
                    type: string
                  ports:
                    description: The numbers that may be granted.
                    properties:
                      blocked:
                        default: []
                        description: Numbers that are never granted.
                        items:
                          maximum: 65535.0
                          minimum: 0.0
                          type: integer
                        maxItems: 10000
                        type: array
                      from:
                        default: 1
                        description: The lowest number.
                        maximum: 65535.0
                        minimum: 1.0
                        type: integer
                      to:
                        default: 65535
                        description: The highest number.
                        maximum: 65535.0
                        minimum: 1.0
                        type: integer
                    type: object
                  retire:
                    description: "Set once it is leaving its pool: whether it is deleted or left running."
                    enum:
                    - Retain
                    - Delete
                    - null
                    nullable: true
                    type: string
                  wholeNumbers:
                    description: Whether TCP and UDP on one number have one owner.
                    type: boolean
                required:
                - batchWindowMillis
                - cooldownMillis
                - driver
                - maxListeners
                - parameters
                - ports
                type: object
              sourceRanges:
                description: >-
                  The source ranges that its claims share, with commas between, if it has one
                  list for all its ports.
                type: string
              used:
                description: The listener slots in use, foreign ones included.
                minimum: 0.0
                type: integer
            required:
            - epoch
            - pool
            - sequence
            - settings
            - used
            type: object
        required:
        - spec
        title: Balancer
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: portclaims.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: PortClaim
    plural: portclaims
    singular: portclaim
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .status.endpoints[0].address
      name: Address
      type: string
    - jsonPath: .status.ports
      name: Ports
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: >-
        .status.conditions[
        ?(@.type=="DriverReachable"),?(@.type=="BackendsRegistered"),?(@.type=="BackendsAvailable"),?(@.type=="AgentAvailable"),?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.endpoints[0].balancer
      name: Balancer
      priority: 1
      type: string
    - jsonPath: >-
        .status.conditions[
        ?(@.type=="DriverReachable"),?(@.type=="BackendsRegistered"),?(@.type=="BackendsAvailable"),?(@.type=="AgentAvailable"),?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A request for public ports on a shared load balancer.
        properties:
          spec:
            description: Which ports are wanted, for what, and from which pool.
            properties:
              address:
                description: >-
                  The IP address or host name that its balancer must have. With alsoPools, it is
                  that in pool, or else one for each pool, in order and with commas between.
                maxLength: 1024
                nullable: true
                type: string
              alsoPools:
                description: >-
                  Further pools in which it gets the same numbers. It is granted in all of them
                  or in none.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 3
                type: array
              listener:
                description: Overrides the pool's listener settings. It can only narrow sourceRanges.
                properties:
                  healthCheck:
                    description: How the balancer probes backends.
                    nullable: true
                    properties:
                      enabled:
                        default: true
                        description: Whether backends are probed.
                        type: boolean
                      healthNum:
                        description: Successes in a row that make a backend healthy.
                        maximum: 10.0
                        minimum: 2.0
                        nullable: true
                        type: integer
                      intervalTime:
                        description: Seconds between probes.
                        maximum: 300.0
                        minimum: 2.0
                        nullable: true
                        type: integer
                      timeout:
                        description: Seconds to wait for an answer.
                        maximum: 60.0
                        minimum: 2.0
                        nullable: true
                        type: integer
                      unHealthNum:
                        description: Failures in a row that make a backend unhealthy.
                        maximum: 10.0
                        minimum: 2.0
                        nullable: true
                        type: integer
                    type: object
                  idleTimeout:
                    description: How long a silent connection stays open, such as 5m.
                    maxLength: 32
                    nullable: true
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h))+)$
                    type: string
                  proxyProtocol:
                    description: Whether backends get the client's address in a PROXY protocol header.
                    nullable: true
                    type: boolean
                  scheduler:
                    description: How connections are shared among backends.
                    enum:
                    - wrr
                    - least_conn
                    - ip_hash
                    - null
                    nullable: true
                    type: string
                  sourceRanges:
                    description: >-
                      The client networks that may connect, as CIDRs. A port has no backends unless
                      the driver enforces them.
                    items:
                      maxLength: 43
                      type: string
                    maxItems: 100
                    type: array
                type: object
              pool:
                description: The BalancerPool to claim from.
                maxLength: 253
                minLength: 1
                type: string
              ports:
                description: The ports to publish; all of the target's unless given.
                items:
                  properties:
                    externalPort:
                      description: >-
                        This public number or none. Without it, `port` is tried first and shifted if it
                        is taken.
                      maximum: 65535.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    port:
                      description: The Service's port, or the Pod's container port, by its number or its name.
                      maxLength: 63
                      maximum: 65535.0
                      minLength: 1
                      minimum: 1.0
                      x-kubernetes-int-or-string: true
                    protocol:
                      default: TCP
                      description: TCP or UDP. A port that is given by name has its own.
                      enum:
                      - TCP
                      - UDP
                      type: string
                  required:
                  - port
                  type: object
                maxItems: 1000
                type: array
              target:
                description: >-
                  What receives the traffic. The claim keeps its ports while its target comes and
                  goes.
                properties:
                  kind:
                    description: Service or Pod.
                    enum:
                    - Service
                    - Pod
                    type: string
                  name:
                    description: Its name, in the claim's namespace.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - kind
                - name
                type: object
            required:
            - pool
            - target
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: "Ready: every port is granted and its listener confirmed. The others, such as BackendsAvailable and DriverReachable, appear only while they are False."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      nullable: true
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this is about.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              endpoints:
                description: >-
                  Where the ports are served. During a move, each port is listed on both
                  balancers, the new one first.
                items:
                  properties:
                    address:
                      description: The balancer's IP address or host name, if the driver gave one.
                      type: string
                    balancer:
                      description: The Balancer that serves it.
                      type: string
                    externalPort:
                      description: The port that clients connect to.
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                    host:
                      description: The claim's DNS name, if its pool gives names. It follows a move.
                      type: string
                    leaving:
                      description: Whether the claim is moving away from it.
                      type: boolean
                    name:
                      description: The port's name in the target, or its number.
                      type: string
                    port:
                      description: The target's own port.
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                    protocol:
                      description: TCP or UDP.
                      type: string
                  required:
                  - balancer
                  - externalPort
                  - name
                  - port
                  - protocol
                  type: object
                type: array
              ports:
                description: The endpoints in short, as EXTERNAL:OWN/PROTOCOL.
                type: string
            type: object
        required:
        - spec
        title: PortClaim
        type: object
    served: true
    storage: true
    subresources:
      status: {}
