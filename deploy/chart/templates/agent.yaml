{{- if (.Values.agent).enabled }}
{{- $agent := .Values.agent }}
{{- $name := printf "%s-agent" (include "berth.name" .) }}
{{- $namespace := include "berth.agentNamespace" . }}
{{- $labels := merge (dict "app.kubernetes.io/component" "agent") (include "berth.labels" . | fromYaml) }}
{{- $metadata := dict "name" $name "namespace" $namespace "labels" $labels }}
{{- $port := $agent.port | default 9404 }}
{{- if ne $agent.createNamespace false }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ omit $metadata "namespace" | toJson }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ merge (dict "namespace" .Release.Namespace) $metadata | toJson }}
rules:
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
{{- range $kind, $where := dict "ClusterRole" dict "Role" (dict "namespace" .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ merge $where (omit $metadata "namespace") | toJson }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $namespace }}}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      serviceAccountName: {{ $name }}
      hostNetwork: true
      enableServiceLinks: false
      priorityClassName: {{ $agent.priorityClassName | default "system-node-critical" | quote }}
      terminationGracePeriodSeconds: 5
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      # A client can enter by any node.
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
        - name: agent
          image: {{ printf "%s-agent" (include "berth.image" .) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          terminationMessagePolicy: FallbackToLogsOnError
          # Only root passes a capability on to the programs that it runs.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
            seccompProfile: {type: RuntimeDefault}
          args:
            - agent
            - --node=$(NODE_NAME)
            - --namespace={{ .Release.Namespace }}
            - --listen=[$(POD_IP)]:{{ $port }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: metrics, containerPort: {{ $port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson ($agent.resources | default dict) }}
{{- if .Values.monitoring.operator }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ dict "name" $name "namespace" .Release.Namespace "labels" (merge (dict) $labels .Values.monitoring.labels) | toJson }}
spec:
  namespaceSelector: {matchNames: [{{ $namespace }}]}
  selector:
    matchLabels: {{ toJson $labels }}
  podMetricsEndpoints:
    - port: metrics
      relabelings: [{sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}]
{{- end }}
{{- end }}
