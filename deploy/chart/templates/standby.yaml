{{- if include "berth.hasStandby" . }}
{{- $name := include "berth.name" . }}
# Every replica's metrics, since the main Service reaches only the leader.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-metrics
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "berth.controllers" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9401}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "berth.controllers" . | nindent 6 }}
{{- $made := lookup "v1" "Secret" .Release.Namespace (printf "%s-peer" $name) }}
{{- if dig "metadata" "annotations" "meta.helm.sh/release-name" "" $made }}
---
# The chart of 0.1.0 made this token. Helm would delete it from under the old leader.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-peer
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
data: {{ toJson $made.data }}
{{- end }}
{{- end }}
