---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: loadbalancerdrivers.lbcf.tke.cloud.tencent.com
spec:
  group: lbcf.tke.cloud.tencent.com
  names:
    kind: LoadBalancerDriver
    listKind: LoadBalancerDriverList
    plural: loadbalancerdrivers
    singular: loadbalancerdriver
  preserveUnknownFields: false
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.url
      name: URL
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            nullable: true
            properties:
              acceptDryRunCall:
                description: "Unused: a dry run calls no driver."
                nullable: true
                type: boolean
              driverType:
                description: Always Webhook.
                nullable: true
                pattern: ^(Webhook)$
                type: string
              secretName:
                description: A Secret in Berth's namespace, with a token, a ca.crt or both.
                nullable: true
                type: string
              url:
                description: Each hook is a POST to URL/HOOK.
                nullable: true
                type: string
              webhooks:
                description: Timeouts, by hook.
                items:
                  nullable: true
                  properties:
                    name:
                      description: The hook.
                      nullable: true
                      pattern: >-
                        ^(validateLoadBalancer|createLoadBalancer|ensureLoadBalancer|deleteLoadBalancer|validateBackend|generateBackendAddr|ensureBackend|deregisterBackend|healthz|judgePodDeregister)$
                      type: string
                    timeout:
                      description: At most 1m; 10s by default.
                      nullable: true
                      pattern: ^(0|\+?(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
            required:
            - driverType
            - url
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            nullable: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: loadbalancers.lbcf.tke.cloud.tencent.com
spec:
  group: lbcf.tke.cloud.tencent.com
  names:
    kind: LoadBalancer
    listKind: LoadBalancerList
    plural: loadbalancers
    singular: loadbalancer
  preserveUnknownFields: false
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.lbDriver
      name: Driver
      type: string
    - jsonPath: .status.conditions[?(@.type=="Created")].status
      name: Created
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            nullable: true
            properties:
              attributes:
                additionalProperties:
                  type: string
                description: Settings that can change.
                nullable: true
                type: object
              ensurePolicy:
                nullable: true
                properties:
                  minPeriod:
                    description: How often, from 30s; 1m by default.
                    nullable: true
                    pattern: ^(0|\+?(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                    type: string
                  policy:
                    description: IfNotSucc calls the driver until it succeeds; Always keeps calling.
                    nullable: true
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              lbDriver:
                description: Its driver; one named lbcf-… is in kube-system.
                nullable: true
                type: string
              lbSpec:
                additionalProperties:
                  type: string
                description: Tells the driver what to create. It cannot change.
                nullable: true
                type: object
              scope:
                description: The namespaces whose groups may use it, or * for all.
                items:
                  type: string
                nullable: true
                type: array
            required:
            - lbDriver
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            nullable: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backendgroups.lbcf.tke.cloud.tencent.com
spec:
  group: lbcf.tke.cloud.tencent.com
  names:
    kind: BackendGroup
    listKind: BackendGroupList
    plural: backendgroups
    singular: backendgroup
  preserveUnknownFields: false
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.backends
      name: Backends
      type: integer
    - jsonPath: .status.registeredBackends
      name: Registered
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            nullable: true
            properties:
              deregisterPolicy:
                description: When a registered pod is removed.
                nullable: true
                pattern: ^(|IfNotReady|IfNotRunning|Webhook)$
                type: string
              deregisterWebhook:
                nullable: true
                properties:
                  driverName:
                    description: The driver that judges.
                    nullable: true
                    type: string
                  failurePolicy:
                    description: "The policy while the driver cannot judge: DoNothing, IfNotReady or IfNotRunning."
                    nullable: true
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              ensurePolicy:
                nullable: true
                properties:
                  minPeriod:
                    description: How often, from 30s; 1m by default.
                    nullable: true
                    pattern: ^(0|\+?(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                    type: string
                  policy:
                    description: IfNotSucc calls the driver until it succeeds; Always keeps calling.
                    nullable: true
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              lbName:
                description: The older spelling of loadBalancers.
                nullable: true
                type: string
              loadBalancers:
                description: The LoadBalancers to register on.
                items:
                  type: string
                nullable: true
                type: array
              parameters:
                additionalProperties:
                  type: string
                description: Given to the driver with each backend.
                nullable: true
                type: object
              pods:
                nullable: true
                properties:
                  byLabel:
                    nullable: true
                    properties:
                      except:
                        description: Pods to leave out.
                        items:
                          type: string
                        nullable: true
                        type: array
                      selector:
                        additionalProperties:
                          type: string
                        description: The labels that a pod must have.
                        nullable: true
                        type: object
                    required:
                    - selector
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  byName:
                    description: Pods by name, instead of byLabel.
                    items:
                      type: string
                    nullable: true
                    type: array
                  port:
                    nullable: true
                    properties:
                      port:
                        description: The port's number.
                        maximum: 65535.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      portNumber:
                        description: The older spelling of port.
                        maximum: 65535.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      protocol:
                        description: TCP, the default, or UDP.
                        nullable: true
                        pattern: ^(|TCP|UDP)$
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  ports:
                    description: Each is one backend for each pod.
                    items:
                      nullable: true
                      properties:
                        port:
                          description: The port's number.
                          maximum: 65535.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        portNumber:
                          description: The older spelling of port.
                          maximum: 65535.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        protocol:
                          description: TCP, the default, or UDP.
                          nullable: true
                          pattern: ^(|TCP|UDP)$
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              service:
                nullable: true
                properties:
                  name:
                    description: A NodePort Service.
                    nullable: true
                    type: string
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Which nodes.
                    nullable: true
                    type: object
                  port:
                    nullable: true
                    properties:
                      port:
                        description: The port's number.
                        maximum: 65535.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      portNumber:
                        description: The older spelling of port.
                        maximum: 65535.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      protocol:
                        description: TCP, the default, or UDP.
                        nullable: true
                        pattern: ^(|TCP|UDP)$
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - name
                - port
                type: object
                x-kubernetes-preserve-unknown-fields: true
              static:
                description: Addresses that the driver takes as they are.
                items:
                  type: string
                nullable: true
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            nullable: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backendrecords.lbcf.tke.cloud.tencent.com
spec:
  group: lbcf.tke.cloud.tencent.com
  names:
    kind: BackendRecord
    listKind: BackendRecordList
    plural: backendrecords
    singular: backendrecord
  preserveUnknownFields: false
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.lbName
      name: Balancer
      type: string
    - jsonPath: .status.backendAddr
      name: Address
      type: string
    - jsonPath: .status.conditions[?(@.type=="Registered")].status
      name: Registered
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            nullable: true
            properties:
              lbDriver:
                description: Its balancer's driver.
                nullable: true
                type: string
              lbName:
                description: Its balancer.
                nullable: true
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            nullable: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
