# Rendered from deploy/chart. Apply deploy/chart/files/crds/pools.yaml first.
---
# Source: berth/templates/standby.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: berth
      app.kubernetes.io/component: controller
---
# Source: berth/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
rules:
  - {"apiGroups":[""],"resources":["pods"],"verbs":["get","list","watch"]}
  - {"apiGroups":[""],"resources":["services"],"verbs":["get","list","watch"]}
  - {"apiGroups":[""],"resources":["nodes"],"verbs":["list","watch"]}
  - {"apiGroups":[""],"resources":["namespaces"],"verbs":["get","list","watch"]}
  - {"apiGroups":[""],"resources":["events"],"verbs":["create"]}
  - {"apiGroups":["apiextensions.k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get"]}
  - {"apiGroups":[""],"resources":["pods/status"],"verbs":["patch"]}
  - {"apiGroups":["berth.dev"],"resources":["balancerpools"],"verbs":["get","list","watch","patch"]}
  - {"apiGroups":["berth.dev"],"resources":["balancers"],"verbs":["get","list","watch","create","patch","delete"]}
  - {"apiGroups":["berth.dev"],"resources":["portclaims"],"verbs":["get","list","watch","create","patch","delete"]}
  - {"apiGroups":["berth.dev"],"resources":["balancerpools/status"],"verbs":["update"]}
  - {"apiGroups":["berth.dev"],"resources":["balancers/status"],"verbs":["update"]}
  - {"apiGroups":["berth.dev"],"resources":["portclaims/status"],"verbs":["update"]}
  - {"apiGroups":["apps"],"resources":["statefulsets"],"verbs":["list","watch"]}
  - {"apiGroups":["discovery.k8s.io"],"resources":["endpointslices"],"verbs":["list","watch"]}
  - {"apiGroups":["agones.dev"],"resources":["gameservers"],"verbs":["list","watch","patch"]}
  - {"apiGroups":[""],"resources":["pods"],"verbs":["patch"]}
  - {"apiGroups":[""],"resources":["services"],"verbs":["create","patch","delete"]}
  - {"apiGroups":[""],"resources":["services/status"],"verbs":["patch"]}
---
# Source: berth/templates/tenant-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-view
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [berth.dev]
    resources: [portclaims]
    verbs: [get, list, watch]
---
# Source: berth/templates/tenant-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-edit
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [berth.dev]
    resources: [portclaims]
    verbs: [create, update, patch, delete, deletecollection]
---
# Source: berth/templates/tenant-roles.yaml
# Not aggregated, since a Balancer shows every tenant's ports. Bind it to those who run the platform.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-pool-view
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
rules:
  - apiGroups: [berth.dev]
    resources: [balancerpools, balancers]
    verbs: [get, list, watch]
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth}
subjects:
  - {kind: ServiceAccount, name: berth, namespace: berth-system}
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
rules:
  - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["get","create","update"]}
  - {"apiGroups":[""],"resources":["secrets"],"verbs":["list","watch"]}
  - {"apiGroups":[""],"resources":["services"],"verbs":["get","list","watch","create","patch","delete"]}
  - {"apiGroups":[""],"resources":["services/status"],"verbs":["patch"]}
  - {"apiGroups":["discovery.k8s.io"],"resources":["endpointslices"],"verbs":["get","list","watch","create","update","delete"]}
  - {"apiGroups":[""],"resources":["events"],"verbs":["list","watch"]}
  - {"apiGroups":["externaldns.k8s.io"],"resources":["dnsendpoints"],"verbs":["list","watch","create","patch","delete"]}
  - {"apiGroups":[""],"resourceNames":["berth-0","berth-1"],"resources":["pods"],"verbs":["patch"]}
  - {"apiGroups":[""],"resourceNames":["berth","berth-shared-lb"],"resources":["services"],"verbs":["patch"]}
  - {"apiGroups":[""],"resourceNames":["berth-peer"],"resources":["secrets"],"verbs":["get","create","patch"]}
---
# Source: berth/templates/tenant-roles.yaml
# Bound to nobody. It lets the commands and the console reach the leader, which shows every tenant's history unless
# history.tokenSecret is set.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-history
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    resourceNames: ["berth-0","berth-1"]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/portforward]
    resourceNames: ["berth-0","berth-1"]
    verbs: [get, create]
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth}
subjects:
  - {kind: ServiceAccount, name: berth, namespace: berth-system}
---
# Source: berth/templates/controller.yaml
apiVersion: v1
kind: Service
metadata:
  name: berth
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
    app.kubernetes.io/component: controller
spec:
  # Berth's own writes pass through its admission before it is ready, and metrics matter most when it is not.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
    app.kubernetes.io/component: controller
    berth.dev/leader: "true"
  ports:
    - {name: metrics, port: 9401}
---
# Source: berth/templates/standby.yaml
# Every replica's metrics, since the main Service reaches only the leader.
apiVersion: v1
kind: Service
metadata:
  name: berth-metrics
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
    app.kubernetes.io/component: controller
  ports:
    - {name: metrics, port: 9401}
---
# Source: berth/templates/controller.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: berth
  namespace: berth-system
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
spec:
  replicas: 2
  serviceName: berth
  # Otherwise a pod that never turns ready could not be replaced by a corrected one.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: berth
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth
        app.kubernetes.io/instance: berth
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: berth
      terminationGracePeriodSeconds: 15
      # Service links would set BERTH_* variables of their own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      affinity: {"podAntiAffinity":{"preferredDuringSchedulingIgnoredDuringExecution":[{"podAffinityTerm":{"labelSelector":{"matchLabels":{"app.kubernetes.io/component":"controller","app.kubernetes.io/instance":"berth","app.kubernetes.io/name":"berth"}},"topologyKey":"kubernetes.io/hostname"},"weight":100}]}}
      containers:
        - name: berth
          image: "berth:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - run
            - --listen=0.0.0.0:9401
            - --retain-age=400d
            - --retain-size=1GiB
            - --log-format=text
            - --log-level=info
            - --pod-name=$(POD_NAME)
            - --peer-listen=0.0.0.0:9403
            - --peer-token-secret=berth-peer
          # Variables rather than flags, so that `kubectl exec … berth doctor` and `history` find them too.
          env:
            - {name: BERTH_DATA_DIR, value: /var/lib/berth}
            - {name: BERTH_APIS, value: "pools"}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports:
            - {name: metrics, containerPort: 9401}
            - {name: history, containerPort: 9402}
            - {name: peer, containerPort: 9403}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /availablez, port: metrics}
            periodSeconds: 5
          resources: {"limits":{"memory":"1Gi"},"requests":{"cpu":"100m","memory":"128Mi"}}
          volumeMounts:
            - {name: data, mountPath: /var/lib/berth}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
# Source: berth/templates/service-guard.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-service-guard
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [services]}
  matchConditions:
    - name: carries-granted-ports
      expression: has(oldObject.metadata.annotations) && 'berth.dev/claim' in oldObject.metadata.annotations
    - name: not-by-berth
      expression: request.userInfo.username != 'system:serviceaccount:berth-system:berth'
  variables:
    - name: before
      expression: oldObject.metadata.annotations
    - name: after
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: ids
      expression: >-
        ['service.beta.kubernetes.io/alibaba-cloud-loadbalancer-id', 'service.kubernetes.io/tke-existed-lbid',
        'kubernetes.io/elb.id', 'service.kubernetes.io/fake-cloud-loadbalancer-id']
    - name: changed
      expression: variables.after.filter(key, !(key in variables.before) || variables.before[key] != variables.after[key])
  validations:
    # Replacing the Service with its original drops Berth's annotations with the id, and is allowed.
    - expression: >-
        object.spec.type != 'LoadBalancer' || variables.ids.all(key, !(key in variables.changed) &&
        (key in variables.after || !(key in variables.before) || !('berth.dev/claim' in variables.after)))
      message: Berth chooses the load balancer of this Service; to move it, change its pool or drain its balancer
    # Without that annotation, the next edit would not be guarded.
    - expression: >-
        !variables.ids.exists(key, key in variables.after) ||
        'berth.dev/claim' in variables.after && !('berth.dev/claim' in variables.changed)
      message: berth.dev/claim must stay as it is while the Service names a shared load balancer; to leave, remove its claim
    - expression: >-
        object.spec.type != 'LoadBalancer' || !variables.ids.exists(key, key in variables.after) ||
        oldObject.spec.type == 'LoadBalancer' && (object.spec.ports == oldObject.spec.ports ||
        object.spec.ports.all(port, oldObject.spec.ports.exists(old, old.port == port.port && old.protocol == port.protocol)))
      message: >-
        this would open a port on a shared load balancer, where it may be another tenant's; set the type to
        ClusterIP in the same edit and Berth will put the Service back, or for a companion, edit its source
    - expression: >-
        !variables.changed.exists(key,
        key.matches('^service[.]beta[.]kubernetes[.]io/(alibaba-cloud|alicloud)-loadbalancer-(name|spec|instance-charge-type|charge-type|bandwidth|additional-resource-tags|delete-protection|modification-protection)$') ||
        key in ['kubernetes.io/elb.eip-id', 'kubernetes.io/elb.eip-auto-create-option', 'kubernetes.io/elb.autocreate'])
      message: this annotation would change the whole load balancer, which the Service shares with others
---
# Source: berth/templates/service-guard.yaml
# Kubernetes' own source ranges cannot stay when the type changes, and charts drop them without a word.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-service-guard-ranges
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [services]}
  matchConditions:
    - name: leaves-its-type
      expression: oldObject.spec.type == 'LoadBalancer' && object.spec.type != 'LoadBalancer'
    - name: claims-shared-ports
      expression: >-
        [object, oldObject].exists(it, has(it.metadata.annotations) &&
        ('berth.dev/pool' in it.metadata.annotations || 'berth.dev/endpoints' in it.metadata.annotations))
  variables:
    - name: after
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: before
      expression: "has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
    - name: hadRanges
      expression: >-
        has(oldObject.spec.loadBalancerSourceRanges) ? !('0.0.0.0/0' in oldObject.spec.loadBalancerSourceRanges) :
        'service.beta.kubernetes.io/load-balancer-source-ranges' in variables.before
    - name: givesUpItsPorts
      expression: >-
        !('berth.dev/pool' in variables.after) && ('berth.dev/pool' in variables.before ||
        has(oldObject.spec.loadBalancerClass) && oldObject.spec.loadBalancerClass == 'berth.dev/berth')
  validations:
    # A Service that Berth has rewritten in place has no open port under ranges.
    - expression: >-
        !variables.hadRanges || variables.givesUpItsPorts || 'berth.dev/claim' in variables.before ||
        'berth.dev/source-ranges' in variables.after
      message: >-
        this would open its shared ports to everyone; copy its source ranges to the annotation berth.dev/source-ranges,
        or set that to 0.0.0.0/0
---
# Source: berth/templates/service-guard.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-service-guard
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
spec:
  policyName: berth-service-guard
  validationActions: [Deny]
---
# Source: berth/templates/service-guard.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-service-guard-ranges
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
spec:
  policyName: berth-service-guard-ranges
  validationActions: [Deny]
