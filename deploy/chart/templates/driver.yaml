{{- with .Values.driver.kind }}
{{- $name := printf "%s-driver" (include "berth.name" $) }}
{{- $driver := $.Values.driver }}
{{- $isNginx := eq . "nginx" }}
{{- $labels := merge (dict "app.kubernetes.io/component" "driver") (include "berth.labels" $ | fromYaml) }}
{{- $metadata := dict "name" $name "namespace" $.Release.Namespace "labels" $labels }}
{{- /* nginx carries the traffic, so what it needs to run outlives the release. */}}
{{- $lasting := merge ($isNginx | ternary (dict "annotations" (dict "helm.sh/resource-policy" "keep")) dict) $metadata }}
{{- $priorityClass := $driver.priorityClassName }}
{{- if and $isNginx (not $priorityClass) }}
{{- $priorityClass = printf "%s-%s" $.Release.Namespace $name }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {{ merge (dict "name" $priorityClass) (omit $lasting "namespace") | toJson }}
value: 1000000000
description: Berth's nginx carries other pods' traffic, so it is the last to be preempted or evicted.
---
{{- end }}
apiVersion: v1
kind: Service
metadata: {{ toJson $lasting }}
spec:
  selector: {{ toJson $labels }}
  ports:
    - {name: hooks, port: 9400}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{ toJson $lasting }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  {{- if $isNginx }}
  # It carries the traffic, so an upgrade waits until you delete the pod.
  updateStrategy: {type: OnDelete}
  {{- end }}
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
      {{- if $isNginx }}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      {{- include "berth.pod" $ | nindent 6 }}
      {{- if $isNginx }}
      hostNetwork: true
      {{- end }}
      {{- with $priorityClass }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with $driver.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      tolerations:
        {{- if $isNginx }}
        # Its addresses are on this node alone, so no trouble of the node is a reason to leave it.
        {{- range list "not-ready" "unreachable" "disk-pressure" "memory-pressure" "pid-pressure" "unschedulable" }}
        - {key: node.kubernetes.io/{{ . }}, operator: Exists}
        {{- end }}
        {{- end }}
        {{- range $driver.tolerations }}
        - {{ toJson . }}
        {{- end }}
      containers:
        - name: driver
          image: {{ print (include "berth.image" $) ($isNginx | ternary "-nginx" "") | quote }}
          {{- include "berth.container" $ | nindent 10 }}
          args:
            - driver
            - {{ . }}
            - --token-file=/etc/berth/driver/token
            {{- if $isNginx }}
            # On the node's network, 0.0.0.0 would also serve the hooks on every balancer's address.
            - --listen=[$(POD_IP)]:9400
            - --data-dir=/var/lib/berth
            - --address={{ join "," $driver.addresses | required "driver.addresses is needed for nginx" }}
            - {{ printf "--reserved-ports=%v" (hasKey $driver "reservedPorts" | ternary $driver.reservedPorts "30000-32767") | quote }}
            {{- else }}
            - --listen=0.0.0.0:9400
            {{- end }}
            {{- range $driver.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          {{- with $driver.extraEnvFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: hooks, containerPort: 9400}
          readinessProbe:
            httpGet: {path: /healthz, port: hooks}
          # A restart ends all traffic. So this asks only whether the driver answers, and not whether all is well.
          livenessProbe:
            httpGet: {path: /metrics, port: hooks}
            timeoutSeconds: 10
            periodSeconds: 20
            failureThreshold: 6
          resources: {{ toJson $driver.resources }}
          volumeMounts:
            - {name: token, mountPath: /etc/berth/driver, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $isNginx }}
            - {name: data, mountPath: /var/lib/berth}
            {{- end }}
      volumes:
        - {name: token, secret: {secretName: {{ required "driver.tokenSecret is needed" $driver.tokenSecret | quote }}}}
        - {name: tmp, emptyDir: {}}
  {{- if $isNginx }}
  {{- include "berth.volumeClaim" $ | nindent 2 }}
  {{- end }}
{{- if $driver.disruptionBudget }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ toJson $metadata }}
spec:
  maxUnavailable: 0
  selector:
    matchLabels: {{ toJson $labels }}
{{- end }}
{{- if $.Values.monitoring.operator }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ merge (dict "labels" (merge (dict) $labels $.Values.monitoring.labels)) $metadata | toJson }}
spec:
  selector:
    matchLabels: {{ toJson $labels }}
  endpoints:
    - port: hooks
{{- end }}
{{- end }}
