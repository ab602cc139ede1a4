{{- if .Values.sharedLbConfigSecret }}
# enforce-shared-lb's API.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "berth.name" . }}-shared-lb
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
  {{- include "berth.stopgapAnnotation" . }}
spec:
  selector: {{- include "berth.leader" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.sharedLbPort | default 8080 }}}
{{- end }}
