{{- /* The API server runs these itself, so no Service depends on Berth being up. */ -}}
{{- if .Values.defaultClass }}
{{- if not .Values.apis.pools }}{{ fail "defaultClass needs apis.pools=true" }}{{ end }}
{{- $version := "admissionregistration.k8s.io/v1" }}
{{- if not (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) }}
{{- $version = "admissionregistration.k8s.io/v1beta1" }}
{{- if not (.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" $version)) }}
{{- fail "defaultClass needs Kubernetes 1.36, or 1.34 with --feature-gates=MutatingAdmissionPolicy=true and --runtime-config=admissionregistration.k8s.io/v1beta1=true" }}
{{- end }}
{{- end }}
{{- $name := include "berth.name" . }}
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}-default-class
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: berth.dev/default-class, operator: In, values: ["true", "True", "TRUE"]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote .Release.Namespace }}]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services]}
  matchConditions:
    - name: has-no-class
      expression: object.spec.type == 'LoadBalancer' && !has(object.spec.loadBalancerClass)
    - name: had-no-balancer
      expression: oldObject == null || oldObject.spec.type != 'LoadBalancer'
    - name: has-not-declined
      expression: "!(object.metadata.?labels[?'berth.dev/default-class'].orValue('') in ['false', 'False', 'FALSE'])"
    # In the modes Delegate and InPlace, Berth writes Services for the cloud's controller.
    - name: not-by-berth
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  reinvocationPolicy: IfNeeded
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: '[JSONPatch{op: "add", path: "/spec/loadBalancerClass", value: "berth.dev/berth"}]'
---
# A class cannot be removed, so an operator's whole replacement of its Service would be refused. This holds in every
# namespace, since one may lose its label.
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}-kept-class
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [services]}
  matchConditions:
    - name: has-no-class
      expression: object.spec.type == 'LoadBalancer' && !has(object.spec.loadBalancerClass)
    - name: had-berths-class
      expression: oldObject.spec.?loadBalancerClass.orValue('') == 'berth.dev/berth'
  reinvocationPolicy: Never
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: '[JSONPatch{op: "add", path: "/spec/loadBalancerClass", value: "berth.dev/berth"}]'
{{- range list "default-class" "kept-class" }}
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-{{ . }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}-{{ . }}
{{- end }}
{{- end }}
