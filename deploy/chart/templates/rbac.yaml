{{- $name := include "berth.name" . }}
{{- $rules := .Files.Get "files/roles.yaml" | fromYaml }}
{{- $cluster := $rules.cluster }}
{{- range $api := splitList "," (include "berth.apis" .) }}{{ $cluster = concat $cluster (index $rules $api) }}{{ end }}
{{- $local := $rules.namespace }}
{{- if .Values.sharedLbConfigSecret }}
{{- $cluster = append $cluster (dict "apiGroups" (list "berth.dev") "resources" (list "balancerpools") "verbs" (list "create")) }}
{{- $local = append $local (dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "create" "patch")) }}
{{- end }}
{{- $pods := list }}
{{- range until (max 2 (.Values.replicas | default 1) | int) }}{{ $pods = append $pods (printf "%s-%d" $name .) }}{{ end }}
{{- $local = append $local (dict "apiGroups" (list "") "resources" (list "pods") "resourceNames" $pods "verbs" (list "patch")) }}
{{- $services := list $name (printf "%s-shared-lb" $name) }}
{{- $local = append $local (dict "apiGroups" (list "") "resources" (list "services") "resourceNames" $services "verbs" (list "patch")) }}
{{- if not .Values.peerTokenSecret }}
{{- $token := list (printf "%s-peer" $name) }}
{{- $local = append $local (dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" $token "verbs" (list "get" "create" "patch")) }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
{{- range $kind, $granted := dict "ClusterRole" $cluster "Role" $local }}
{{- $namespace := eq $kind "Role" | ternary $.Release.Namespace "" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ . }}
  {{- end }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
rules:
  {{- range uniq $granted }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ . }}
  {{- end }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
