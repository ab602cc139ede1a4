---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clbingresses.clb.bmsf.tencent.com
spec:
  group: clb.bmsf.tencent.com
  names:
    kind: ClbIngress
    plural: clbingresses
    singular: clbingress
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels.bmsf\.tencent\.com/clbname
      name: Pool
      type: string
    - jsonPath: .status.status
      name: Status
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Rules for exact ports, on the pool that the label bmsf.tencent.com/clbname
          names.
        properties:
          spec:
            properties:
              http:
                items:
                  properties:
                    clbPort:
                      description: The port on the balancer.
                      maximum: 65535.0
                      minimum: 1.0
                      type: integer
                    healthCheck:
                      properties:
                        enabled:
                          description: A block without this turns health checks off.
                          type: boolean
                        healthNum:
                          description: Successes in a row that make a backend healthy; 3 unless given.
                          maximum: 10.0
                          minimum: 2.0
                          type: integer
                        httpCheckPath:
                          description: The path to probe; / unless given.
                          maxLength: 80
                          minLength: 1
                          type: string
                        httpCode:
                          description: "The healthy answers: a sum of 1, 2, 4, 8 and 16, for 1xx to 5xx."
                          maximum: 31.0
                          minimum: 1.0
                          type: integer
                        intervalTime:
                          description: Seconds between probes; 5 unless given.
                          maximum: 300.0
                          minimum: 5.0
                          type: integer
                        timeout:
                          description: Seconds to wait for an answer; 2 unless given.
                          maximum: 60.0
                          minimum: 2.0
                          type: integer
                        unHealthNum:
                          description: Failures in a row that make a backend unhealthy; 3 unless given.
                          maximum: 10.0
                          minimum: 2.0
                          type: integer
                      type: object
                    host:
                      description: The host name to match.
                      maxLength: 80
                      minLength: 1
                      type: string
                    lbPolicy:
                      properties:
                        backendWeights:
                          items:
                            properties:
                              labelSelector:
                                additionalProperties:
                                  type: string
                                type: object
                              weight:
                                description: The weight of backends with these labels. Others weigh 10.
                                maximum: 100.0
                                minimum: 0.0
                                type: integer
                            type: object
                          type: array
                        strategy:
                          description: How connections are shared among backends.
                          enum:
                          - wrr
                          - least_conn
                          - ip_hash
                          type: string
                      required:
                      - strategy
                      type: object
                    namespace:
                      description: Its namespace.
                      type: string
                    path:
                      description: The path prefix to match.
                      maxLength: 80
                      minLength: 1
                      type: string
                    serviceName:
                      description: A Service's name, or in a statefulset rule a StatefulSet's spec.serviceName.
                      type: string
                    servicePort:
                      description: The Service's port.
                      maximum: 65535.0
                      minimum: 1.0
                      type: integer
                    sessionTime:
                      description: Seconds for which a client keeps its backend. Off unless given.
                      maximum: 3600.0
                      minimum: 30.0
                      type: integer
                    tls:
                      properties:
                        certCaId:
                          description: "For mutual: a CA that the driver knows. Or give the next two fields."
                          type: string
                        certCilentCaContent:
                          description: The CA's certificate, in PEM. The misspelling is clb-controller's.
                          type: string
                        certClientCaName:
                          description: A name for the inline CA.
                          type: string
                        certId:
                          description: A certificate that the driver knows. Or give the three certServer fields.
                          type: string
                        certServerContent:
                          description: Its chain, in PEM.
                          type: string
                        certServerKey:
                          description: Its private key, in PEM.
                          type: string
                        certServerName:
                          description: A name for the inline certificate.
                          type: string
                        mode:
                          description: Whether clients need a certificate too.
                          enum:
                          - unidirectional
                          - mutual
                          type: string
                      type: object
                  required:
                  - serviceName
                  - namespace
                  - clbPort
                  - servicePort
                  - host
                  - path
                  type: object
                type: array
              https:
                items:
                  properties:
                    clbPort:
                      description: The port on the balancer.
                      maximum: 65535.0
                      minimum: 1.0
                      type: integer
                    healthCheck:
                      properties:
                        enabled:
                          description: A block without this turns health checks off.
                          type: boolean
                        healthNum:
                          description: Successes in a row that make a backend healthy; 3 unless given.
                          maximum: 10.0
                          minimum: 2.0
                          type: integer
                        httpCheckPath:
                          description: The path to probe; / unless given.
                          maxLength: 80
                          minLength: 1
                          type: string
                        httpCode:
                          description: "The healthy answers: a sum of 1, 2, 4, 8 and 16, for 1xx to 5xx."
                          maximum: 31.0
                          minimum: 1.0
                          type: integer
                        intervalTime:
                          description: Seconds between probes; 5 unless given.
                          maximum: 300.0
                          minimum: 5.0
                          type: integer
                        timeout:
                          description: Seconds to wait for an answer; 2 unless given.
                          maximum: 60.0
                          minimum: 2.0
                          type: integer
                        unHealthNum:
                          description: Failures in a row that make a backend unhealthy; 3 unless given.
                          maximum: 10.0
                          minimum: 2.0
                          type: integer
                      type: object
                    host:
                      description: The host name to match.
                      maxLength: 80
                      minLength: 1
                      type: string
                    lbPolicy:
                      properties:
                        backendWeights:
                          items:
                            properties:
                              labelSelector:
                                additionalProperties:
                                  type: string
                                type: object
                              weight:
                                description: The weight of backends with these labels. Others weigh 10.
                                maximum: 100.0
                                minimum: 0.0
                                type: integer
                            type: object
                          type: array
                        strategy:
                          description: How connections are shared among backends.
                          enum:
                          - wrr
                          - least_conn
                          - ip_hash
                          type: string
                      required:
                      - strategy
                      type: object
                    namespace:
                      description: Its namespace.
                      type: string
                    path:
                      description: The path prefix to match.
                      maxLength: 80
                      minLength: 1
                      type: string
                    serviceName:
                      description: A Service's name, or in a statefulset rule a StatefulSet's spec.serviceName.
                      type: string
                    servicePort:
                      description: The Service's port.
                      maximum: 65535.0
                      minimum: 1.0
                      type: integer
                    sessionTime:
                      description: Seconds for which a client keeps its backend. Off unless given.
                      maximum: 3600.0
                      minimum: 30.0
                      type: integer
                    tls:
                      properties:
                        certCaId:
                          description: "For mutual: a CA that the driver knows. Or give the next two fields."
                          type: string
                        certCilentCaContent:
                          description: The CA's certificate, in PEM. The misspelling is clb-controller's.
                          type: string
                        certClientCaName:
                          description: A name for the inline CA.
                          type: string
                        certId:
                          description: A certificate that the driver knows. Or give the three certServer fields.
                          type: string
                        certServerContent:
                          description: Its chain, in PEM.
                          type: string
                        certServerKey:
                          description: Its private key, in PEM.
                          type: string
                        certServerName:
                          description: A name for the inline certificate.
                          type: string
                        mode:
                          description: Whether clients need a certificate too.
                          enum:
                          - unidirectional
                          - mutual
                          type: string
                      type: object
                  required:
                  - serviceName
                  - namespace
                  - clbPort
                  - servicePort
                  - host
                  - path
                  type: object
                type: array
              statefulset:
                description: Rules that give each pod of a StatefulSet its own ports.
                properties:
                  http:
                    items:
                      properties:
                        clbPort:
                          description: The port on the balancer.
                          type: integer
                        endIndex:
                          description: The last ordinal, inclusive; 0 unless given.
                          type: integer
                        healthCheck:
                          properties:
                            enabled:
                              description: A block without this turns health checks off.
                              type: boolean
                            healthNum:
                              description: Successes in a row that make a backend healthy; 3 unless given.
                              type: integer
                            httpCheckPath:
                              description: The path to probe; / unless given.
                              type: string
                            httpCode:
                              description: "The healthy answers: a sum of 1, 2, 4, 8 and 16, for 1xx to 5xx."
                              type: integer
                            intervalTime:
                              description: Seconds between probes; 5 unless given.
                              type: integer
                            timeout:
                              description: Seconds to wait for an answer; 2 unless given.
                              type: integer
                            unHealthNum:
                              description: Failures in a row that make a backend unhealthy; 3 unless given.
                              type: integer
                          type: object
                        host:
                          description: The host name to match.
                          type: string
                        lbPolicy:
                          properties:
                            backendWeights:
                              items:
                                properties:
                                  labelSelector:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  weight:
                                    description: The weight of backends with these labels. Others weigh 10.
                                    type: integer
                                type: object
                              type: array
                            strategy:
                              description: How connections are shared among backends.
                              type: string
                          type: object
                        namespace:
                          description: Its namespace.
                          type: string
                        path:
                          description: The path prefix to match.
                          type: string
                        segmentLength:
                          description: The ports of each pod; 1 unless given.
                          type: integer
                        serviceName:
                          description: A Service's name, or in a statefulset rule a StatefulSet's spec.serviceName.
                          type: string
                        servicePort:
                          description: The Service's port.
                          type: integer
                        sessionTime:
                          description: Seconds for which a client keeps its backend. Off unless given.
                          type: integer
                        startIndex:
                          description: The first ordinal; 0 unless given.
                          type: integer
                        startPort:
                          description: Ordinal n has the ports from startPort + n × segmentLength.
                          type: integer
                        tls:
                          properties:
                            certCaId:
                              description: "For mutual: a CA that the driver knows. Or give the next two fields."
                              type: string
                            certCilentCaContent:
                              description: The CA's certificate, in PEM. The misspelling is clb-controller's.
                              type: string
                            certClientCaName:
                              description: A name for the inline CA.
                              type: string
                            certId:
                              description: A certificate that the driver knows. Or give the three certServer fields.
                              type: string
                            certServerContent:
                              description: Its chain, in PEM.
                              type: string
                            certServerKey:
                              description: Its private key, in PEM.
                              type: string
                            certServerName:
                              description: A name for the inline certificate.
                              type: string
                            mode:
                              description: Whether clients need a certificate too.
                              type: string
                          type: object
                      required:
                      - startPort
                      type: object
                    type: array
                  https:
                    items:
                      properties:
                        clbPort:
                          description: The port on the balancer.
                          type: integer
                        endIndex:
                          description: The last ordinal, inclusive; 0 unless given.
                          type: integer
                        healthCheck:
                          properties:
                            enabled:
                              description: A block without this turns health checks off.
                              type: boolean
                            healthNum:
                              description: Successes in a row that make a backend healthy; 3 unless given.
                              type: integer
                            httpCheckPath:
                              description: The path to probe; / unless given.
                              type: string
                            httpCode:
                              description: "The healthy answers: a sum of 1, 2, 4, 8 and 16, for 1xx to 5xx."
                              type: integer
                            intervalTime:
                              description: Seconds between probes; 5 unless given.
                              type: integer
                            timeout:
                              description: Seconds to wait for an answer; 2 unless given.
                              type: integer
                            unHealthNum:
                              description: Failures in a row that make a backend unhealthy; 3 unless given.
                              type: integer
                          type: object
                        host:
                          description: The host name to match.
                          type: string
                        lbPolicy:
                          properties:
                            backendWeights:
                              items:
                                properties:
                                  labelSelector:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  weight:
                                    description: The weight of backends with these labels. Others weigh 10.
                                    type: integer
                                type: object
                              type: array
                            strategy:
                              description: How connections are shared among backends.
                              type: string
                          type: object
                        namespace:
                          description: Its namespace.
                          type: string
                        path:
                          description: The path prefix to match.
                          type: string
                        segmentLength:
                          description: The ports of each pod; 1 unless given.
                          type: integer
                        serviceName:
                          description: A Service's name, or in a statefulset rule a StatefulSet's spec.serviceName.
                          type: string
                        servicePort:
                          description: The Service's port.
                          type: integer
                        sessionTime:
                          description: Seconds for which a client keeps its backend. Off unless given.
                          type: integer
                        startIndex:
                          description: The first ordinal; 0 unless given.
                          type: integer
                        startPort:
                          description: Ordinal n has the ports from startPort + n × segmentLength.
                          type: integer
                        tls:
                          properties:
                            certCaId:
                              description: "For mutual: a CA that the driver knows. Or give the next two fields."
                              type: string
                            certCilentCaContent:
                              description: The CA's certificate, in PEM. The misspelling is clb-controller's.
                              type: string
                            certClientCaName:
                              description: A name for the inline CA.
                              type: string
                            certId:
                              description: A certificate that the driver knows. Or give the three certServer fields.
                              type: string
                            certServerContent:
                              description: Its chain, in PEM.
                              type: string
                            certServerKey:
                              description: Its private key, in PEM.
                              type: string
                            certServerName:
                              description: A name for the inline certificate.
                              type: string
                            mode:
                              description: Whether clients need a certificate too.
                              type: string
                          type: object
                      required:
                      - startPort
                      type: object
                    type: array
                  tcp:
                    items:
                      properties:
                        clbPort:
                          description: The port on the balancer.
                          type: integer
                        endIndex:
                          description: The last ordinal, inclusive; 0 unless given.
                          type: integer
                        healthCheck:
                          properties:
                            enabled:
                              description: A block without this turns health checks off.
                              type: boolean
                            healthNum:
                              description: Successes in a row that make a backend healthy; 3 unless given.
                              type: integer
                            httpCheckPath:
                              description: The path to probe; / unless given.
                              type: string
                            httpCode:
                              description: "The healthy answers: a sum of 1, 2, 4, 8 and 16, for 1xx to 5xx."
                              type: integer
                            intervalTime:
                              description: Seconds between probes; 5 unless given.
                              type: integer
                            timeout:
                              description: Seconds to wait for an answer; 2 unless given.
                              type: integer
                            unHealthNum:
                              description: Failures in a row that make a backend unhealthy; 3 unless given.
                              type: integer
                          type: object
                        lbPolicy:
                          properties:
                            backendWeights:
                              items:
                                properties:
                                  labelSelector:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  weight:
                                    description: The weight of backends with these labels. Others weigh 10.
                                    type: integer
                                type: object
                              type: array
                            strategy:
                              description: How connections are shared among backends.
                              type: string
                          type: object
                        namespace:
                          description: Its namespace.
                          type: string
                        segmentLength:
                          description: The ports of each pod; 1 unless given.
                          type: integer
                        serviceName:
                          description: A Service's name, or in a statefulset rule a StatefulSet's spec.serviceName.
                          type: string
                        servicePort:
                          description: The Service's port.
                          type: integer
                        sessionTime:
                          description: Seconds for which a client keeps its backend. Off unless given.
                          type: integer
                        startIndex:
                          description: The first ordinal; 0 unless given.
                          type: integer
                        startPort:
                          description: Ordinal n has the ports from startPort + n × segmentLength.
                          type: integer
                      required:
                      - startPort
                      type: object
                    type: array
                  udp:
                    items:
                      properties:
                        clbPort:
                          description: The port on the balancer.
                          type: integer
                        endIndex:
                          description: The last ordinal, inclusive; 0 unless given.
                          type: integer
                        healthCheck:
                          properties:
                            enabled:
                              description: A block without this turns health checks off.
                              type: boolean
                            healthNum:
                              description: Successes in a row that make a backend healthy; 3 unless given.
                              type: integer
                            httpCheckPath:
                              description: The path to probe; / unless given.
                              type: string
                            httpCode:
                              description: "The healthy answers: a sum of 1, 2, 4, 8 and 16, for 1xx to 5xx."
                              type: integer
                            intervalTime:
                              description: Seconds between probes; 5 unless given.
                              type: integer
                            timeout:
                              description: Seconds to wait for an answer; 2 unless given.
                              type: integer
                            unHealthNum:
                              description: Failures in a row that make a backend unhealthy; 3 unless given.
                              type: integer
                          type: object
                        lbPolicy:
                          properties:
                            backendWeights:
                              items:
                                properties:
                                  labelSelector:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  weight:
                                    description: The weight of backends with these labels. Others weigh 10.
                                    type: integer
                                type: object
                              type: array
                            strategy:
                              description: How connections are shared among backends.
                              type: string
                          type: object
                        namespace:
                          description: Its namespace.
                          type: string
                        segmentLength:
                          description: The ports of each pod; 1 unless given.
                          type: integer
                        serviceName:
                          description: A Service's name, or in a statefulset rule a StatefulSet's spec.serviceName.
                          type: string
                        servicePort:
                          description: The Service's port.
                          type: integer
                        sessionTime:
                          description: Seconds for which a client keeps its backend. Off unless given.
                          type: integer
                        startIndex:
                          description: The first ordinal; 0 unless given.
                          type: integer
                        startPort:
                          description: Ordinal n has the ports from startPort + n × segmentLength.
                          type: integer
                      required:
                      - startPort
                      type: object
                    type: array
                type: object
              tcp:
                items:
                  properties:
                    clbPort:
                      description: The port on the balancer.
                      maximum: 65535.0
                      minimum: 1.0
                      type: integer
                    healthCheck:
                      properties:
                        enabled:
                          description: A block without this turns health checks off.
                          type: boolean
                        healthNum:
                          description: Successes in a row that make a backend healthy; 3 unless given.
                          maximum: 10.0
                          minimum: 2.0
                          type: integer
                        httpCheckPath:
                          description: The path to probe; / unless given.
                          maxLength: 80
                          minLength: 1
                          type: string
                        httpCode:
                          description: "The healthy answers: a sum of 1, 2, 4, 8 and 16, for 1xx to 5xx."
                          maximum: 31.0
                          minimum: 1.0
                          type: integer
                        intervalTime:
                          description: Seconds between probes; 5 unless given.
                          maximum: 300.0
                          minimum: 5.0
                          type: integer
                        timeout:
                          description: Seconds to wait for an answer; 2 unless given.
                          maximum: 60.0
                          minimum: 2.0
                          type: integer
                        unHealthNum:
                          description: Failures in a row that make a backend unhealthy; 3 unless given.
                          maximum: 10.0
                          minimum: 2.0
                          type: integer
                      type: object
                    lbPolicy:
                      properties:
                        backendWeights:
                          items:
                            properties:
                              labelSelector:
                                additionalProperties:
                                  type: string
                                type: object
                              weight:
                                description: The weight of backends with these labels. Others weigh 10.
                                maximum: 100.0
                                minimum: 0.0
                                type: integer
                            type: object
                          type: array
                        strategy:
                          description: How connections are shared among backends.
                          enum:
                          - wrr
                          - least_conn
                          - ip_hash
                          type: string
                      required:
                      - strategy
                      type: object
                    namespace:
                      description: Its namespace.
                      type: string
                    serviceName:
                      description: A Service's name, or in a statefulset rule a StatefulSet's spec.serviceName.
                      type: string
                    servicePort:
                      description: The Service's port.
                      maximum: 65535.0
                      minimum: 1.0
                      type: integer
                    sessionTime:
                      description: Seconds for which a client keeps its backend. Off unless given.
                      maximum: 3600.0
                      minimum: 30.0
                      type: integer
                  required:
                  - serviceName
                  - namespace
                  - clbPort
                  - servicePort
                  type: object
                type: array
              udp:
                items:
                  properties:
                    clbPort:
                      description: The port on the balancer.
                      maximum: 65535.0
                      minimum: 1.0
                      type: integer
                    healthCheck:
                      properties:
                        enabled:
                          description: A block without this turns health checks off.
                          type: boolean
                        healthNum:
                          description: Successes in a row that make a backend healthy; 3 unless given.
                          maximum: 10.0
                          minimum: 2.0
                          type: integer
                        httpCheckPath:
                          description: The path to probe; / unless given.
                          maxLength: 80
                          minLength: 1
                          type: string
                        httpCode:
                          description: "The healthy answers: a sum of 1, 2, 4, 8 and 16, for 1xx to 5xx."
                          maximum: 31.0
                          minimum: 1.0
                          type: integer
                        intervalTime:
                          description: Seconds between probes; 5 unless given.
                          maximum: 300.0
                          minimum: 5.0
                          type: integer
                        timeout:
                          description: Seconds to wait for an answer; 2 unless given.
                          maximum: 60.0
                          minimum: 2.0
                          type: integer
                        unHealthNum:
                          description: Failures in a row that make a backend unhealthy; 3 unless given.
                          maximum: 10.0
                          minimum: 2.0
                          type: integer
                      type: object
                    lbPolicy:
                      properties:
                        backendWeights:
                          items:
                            properties:
                              labelSelector:
                                additionalProperties:
                                  type: string
                                type: object
                              weight:
                                description: The weight of backends with these labels. Others weigh 10.
                                maximum: 100.0
                                minimum: 0.0
                                type: integer
                            type: object
                          type: array
                        strategy:
                          description: How connections are shared among backends.
                          enum:
                          - wrr
                          - least_conn
                          - ip_hash
                          type: string
                      required:
                      - strategy
                      type: object
                    namespace:
                      description: Its namespace.
                      type: string
                    serviceName:
                      description: A Service's name, or in a statefulset rule a StatefulSet's spec.serviceName.
                      type: string
                    servicePort:
                      description: The Service's port.
                      maximum: 65535.0
                      minimum: 1.0
                      type: integer
                    sessionTime:
                      description: Seconds for which a client keeps its backend. Off unless given.
                      maximum: 3600.0
                      minimum: 30.0
                      type: integer
                  required:
                  - serviceName
                  - namespace
                  - clbPort
                  - servicePort
                  type: object
                type: array
            type: object
          status:
            properties:
              lastUpdateTime:
                nullable: true
                type: string
              message:
                description: What is wrong, or which settings the driver does not enforce.
                type: string
              status:
                description: Normal or Abnormal.
                type: string
            type: object
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: appsvcs.mesh.bmsf.tencent.com
spec:
  group: mesh.bmsf.tencent.com
  names:
    kind: AppSvc
    plural: appsvcs
    singular: appsvc
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A service outside Kubernetes' own discovery. It selects AppNodes by their
          labels.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: appnodes.mesh.bmsf.tencent.com
spec:
  group: mesh.bmsf.tencent.com
  names:
    kind: AppNode
    plural: appnodes
    singular: appnode
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: One instance of an AppSvc.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cloudlisteners.network.bmsf.tencent.com
spec:
  group: network.bmsf.tencent.com
  names:
    kind: CloudListener
    plural: cloudlisteners
    singular: cloudlistener
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: clb-controller's record of a listener. Berth reads it to adopt the listener.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
