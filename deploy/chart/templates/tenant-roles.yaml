{{- if .Values.tenantRoles }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.name" . }}-view
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [berth.dev]
    resources: [portclaims]
    verbs: [get, list, watch]
  {{- if include "berth.admits" . }}
  - apiGroups: [lbcf.tkestack.io, lbcf.tke.cloud.tencent.com]
    resources: [loadbalancerdrivers, loadbalancers, backendgroups, backendrecords, binds]
    verbs: [get, list, watch]
  {{- end }}
  {{- if index .Values.apis "clb-ingress" }}
  - apiGroups: [clb.bmsf.tencent.com]
    resources: [clbingresses]
    verbs: [get, list, watch]
  {{- end }}
  {{- if .Values.apis.gateway }}
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, tcproutes, udproutes, referencegrants]
    verbs: [get, list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.name" . }}-edit
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [berth.dev]
    resources: [portclaims]
    verbs: [create, update, patch, delete, deletecollection]
---
# Not aggregated, since a Balancer shows every tenant's ports. Bind it to those who run the platform.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.name" . }}-pool-view
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - apiGroups: [berth.dev]
    resources: [balancerpools, balancers]
    verbs: [get, list, watch]
---
{{- $pods := list }}
{{- range until (max 2 (.Values.replicas | default 1) | int) }}{{ $pods = append $pods (printf "%s-%d" (include "berth.name" $) .) }}{{ end }}
# Bound to nobody. It lets the commands and the console reach the leader, which shows every tenant's history unless
# history.tokenSecret is set.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "berth.name" . }}-history
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    resourceNames: {{ toJson $pods }}
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/portforward]
    resourceNames: {{ toJson $pods }}
    verbs: [get, create]
{{- end }}
