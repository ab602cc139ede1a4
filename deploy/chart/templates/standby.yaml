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
{{- if not .Values.peerTokenSecret }}
{{- $made := lookup "v1" "Secret" .Release.Namespace (printf "%s-peer" $name) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-peer
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $made | quote }}
{{- end }}
{{- end }}
