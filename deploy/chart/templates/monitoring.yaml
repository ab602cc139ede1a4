{{- $labels := merge (include "berth.labels" . | fromYaml) .Values.monitoring.labels }}
{{- $metadata := dict "name" (include "berth.name" .) "namespace" .Release.Namespace "labels" $labels }}
{{- if .Values.monitoring.operator }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels:
      {{- include "berth.labels" . | nindent 6 }}
      app.kubernetes.io/component: {{ if include "berth.hasStandby" . }}metrics{{ else }}controller{{ end }}
  endpoints:
    - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ merge (dict "labels" (dict "grafana_dashboard" "1")) $metadata | toJson }}
data:
  berth.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
