{{- $class := .Values.gatewayClass | default dict }}
{{- if $class.pool }}
{{- if not .Values.apis.gateway }}{{ fail "gatewayClass.pool needs apis.gateway=true" }}{{ end }}
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: {{ $class.name | default "berth" | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  controllerName: berth.dev/gateway
  parametersRef: {group: berth.dev, kind: BalancerPool, name: {{ quote $class.pool }}}
{{- end }}
