{{- /* The API server runs this itself, so no Service depends on Berth being up. */ -}}
{{- $isWanted := ne (toString .Values.serviceGuard) "false" }}
{{- if and .Values.apis.pools $isWanted (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $name := printf "%s-service-guard" (include "berth.name" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [services]}
  matchConditions:
    - name: carries-granted-ports
      expression: has(oldObject.metadata.annotations) && 'berth.dev/claim' in oldObject.metadata.annotations
    - name: not-by-berth
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "berth.name" . }}'
  variables:
    - name: before
      expression: oldObject.metadata.annotations
    - name: after
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: ids
      expression: >-
        ['service.beta.kubernetes.io/alibaba-cloud-loadbalancer-id', 'service.kubernetes.io/tke-existed-lbid',
        'kubernetes.io/elb.id', 'service.kubernetes.io/fake-cloud-loadbalancer-id']
    - name: changed
      expression: variables.after.filter(key, !(key in variables.before) || variables.before[key] != variables.after[key])
  validations:
    # Replacing the Service with its original drops Berth's annotations with the id, and is allowed.
    - expression: >-
        object.spec.type != 'LoadBalancer' || variables.ids.all(key, !(key in variables.changed) &&
        (key in variables.after || !(key in variables.before) || !('berth.dev/claim' in variables.after)))
      message: Berth chooses the load balancer of this Service; to move it, change its pool or drain its balancer
    # Without that annotation, the next edit would not be guarded.
    - expression: >-
        !variables.ids.exists(key, key in variables.after) ||
        'berth.dev/claim' in variables.after && !('berth.dev/claim' in variables.changed)
      message: berth.dev/claim must stay as it is while the Service names a shared load balancer; to leave, remove its claim
    - expression: >-
        object.spec.type != 'LoadBalancer' || !variables.ids.exists(key, key in variables.after) ||
        oldObject.spec.type == 'LoadBalancer' && (object.spec.ports == oldObject.spec.ports ||
        object.spec.ports.all(port, oldObject.spec.ports.exists(old, old.port == port.port && old.protocol == port.protocol)))
      message: >-
        this would open a port on a shared load balancer, where it may be another tenant's; set the type to
        ClusterIP in the same edit and Berth will put the Service back, or for a companion, edit its source
    - expression: >-
        !variables.changed.exists(key,
        key.matches('^service[.]beta[.]kubernetes[.]io/(alibaba-cloud|alicloud)-loadbalancer-(name|spec|instance-charge-type|charge-type|bandwidth|additional-resource-tags|delete-protection|modification-protection)$') ||
        key in ['kubernetes.io/elb.eip-id', 'kubernetes.io/elb.eip-auto-create-option', 'kubernetes.io/elb.autocreate'])
      message: this annotation would change the whole load balancer, which the Service shares with others
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
# Kubernetes' own source ranges cannot stay when the type changes, and charts drop them without a word.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-ranges
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [services]}
  matchConditions:
    - name: leaves-its-type
      expression: oldObject.spec.type == 'LoadBalancer' && object.spec.type != 'LoadBalancer'
    - name: claims-shared-ports
      expression: >-
        [object, oldObject].exists(it, has(it.metadata.annotations) &&
        ('berth.dev/pool' in it.metadata.annotations || 'berth.dev/endpoints' in it.metadata.annotations))
  variables:
    - name: after
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: before
      expression: "has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
    - name: hadRanges
      expression: >-
        has(oldObject.spec.loadBalancerSourceRanges) ? !('0.0.0.0/0' in oldObject.spec.loadBalancerSourceRanges) :
        'service.beta.kubernetes.io/load-balancer-source-ranges' in variables.before
    - name: givesUpItsPorts
      expression: >-
        !('berth.dev/pool' in variables.after) && ('berth.dev/pool' in variables.before ||
        has(oldObject.spec.loadBalancerClass) && oldObject.spec.loadBalancerClass == 'berth.dev/berth')
  validations:
    # A Service that Berth has rewritten in place has no open port under ranges.
    - expression: >-
        !variables.hadRanges || variables.givesUpItsPorts || 'berth.dev/claim' in variables.before ||
        'berth.dev/source-ranges' in variables.after
      message: >-
        this would open its shared ports to everyone; copy its source ranges to the annotation berth.dev/source-ranges,
        or set that to 0.0.0.0/0
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-ranges
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-ranges
  validationActions: [Deny]
{{- end }}
