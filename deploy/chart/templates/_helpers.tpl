{{- define "berth.name" -}}
{{- (contains "berth" .Release.Name | ternary .Release.Name (printf "%s-berth" .Release.Name)) | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end -}}

{{/* The APIs that are switched on, with commas between. */}}
{{- define "berth.apis" -}}
{{- $on := list -}}
{{- range $api, $isOn := .Values.apis }}{{ if $isOn }}{{ $on = append $on $api }}{{ end }}{{ end -}}
{{- join "," $on | required "switch on at least one of apis" -}}
{{- end -}}

{{- define "berth.admits" -}}
{{- if or .Values.apis.lbcf (index .Values.apis "lbcf-old") }}true{{ end -}}
{{- end -}}

{{- define "berth.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{- define "berth.pod" -}}
# Service links would set BERTH_* variables of their own.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "berth.container" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{- define "berth.volumeClaim" -}}
volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      accessModes: [ReadWriteOnce]
      {{- with .Values.volume.storageClass }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests: {storage: {{ .Values.volume.size }}}
{{- end -}}

{{/* `replicas` is missing after `helm upgrade --reuse-values` from a chart that did not have it. */}}
{{- define "berth.hasStandby" -}}
{{- if gt (int (.Values.replicas | default 1)) 1 }}true{{ end -}}
{{- end -}}

{{- define "berth.controllers" -}}
{{ include "berth.labels" . }}
app.kubernetes.io/component: controller
{{- end -}}

{{/*
A lone Berth of 0.1.0 has no leader's label, and goes on until the second pod runs. So the Services select it by its
name, and the next leader puts the label in that place.
*/}}
{{- define "berth.stopgap" -}}
{{- $first := lookup "v1" "Pod" .Release.Namespace (printf "%s-0" (include "berth.name" .)) -}}
{{- if and (include "berth.hasStandby" .) $first (not (contains "--pod-name" (toJson $first.spec))) -}}
statefulset.kubernetes.io/pod-name
{{- end -}}
{{- end -}}

{{- define "berth.stopgapAnnotation" -}}
{{- with include "berth.stopgap" . }}
  annotations: {berth.dev/selects-leader-by: {{ . }}}
{{- end -}}
{{- end -}}

{{- define "berth.leader" -}}
{{ include "berth.controllers" . }}
{{- if include "berth.stopgap" . }}
{{ include "berth.stopgap" . }}: {{ include "berth.name" . }}-0
{{- else if include "berth.hasStandby" . }}
berth.dev/leader: "true"
{{- end }}
{{- end -}}

{{- define "berth.agentNamespace" -}}
{{- $namespace := .Values.agent.namespace | default "berth-agent" -}}
{{- if eq $namespace .Release.Namespace }}{{ fail "agent.namespace must not be Berth's own, since it has to allow privileged pods" }}{{ end -}}
{{- $namespace -}}
{{- end -}}
