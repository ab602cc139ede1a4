{{- $name := include "berth.name" . }}
{{- $history := .Values.history }}
{{- $hasStandby := include "berth.hasStandby" . }}
{{- $hasTokenFile := and $hasStandby .Values.peerTokenSecret }}
{{- $placement := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" | deepCopy }}
{{- if $hasStandby }}
{{- $selector := dict "matchLabels" (include "berth.controllers" . | fromYaml) }}
{{- $apart := dict "weight" 100 "podAffinityTerm" (dict "labelSelector" $selector "topologyKey" "kubernetes.io/hostname") }}
{{- $affinity := dict "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list $apart)) }}
{{- $_ := set $placement "affinity" (mergeOverwrite $affinity ($placement.affinity | default dict)) }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
  {{- include "berth.stopgapAnnotation" . }}
spec:
  # Berth's own writes pass through its admission before it is ready, and metrics matter most when it is not.
  publishNotReadyAddresses: true
  selector: {{- include "berth.leader" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9401}
    {{- if $history.tokenSecret }}
    - {name: history, port: 9402}
    {{- end }}
    {{- if include "berth.admits" . }}
    - {name: admission, port: 443, targetPort: 9443}
    {{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas | default 1 }}
  serviceName: {{ $name }}
  # Otherwise a pod that never turns ready could not be replaced by a corrected one.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "berth.labels" . | nindent 6 }}
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        {{- include "berth.labels" . | nindent 8 }}
        app.kubernetes.io/component: controller
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: 15
      {{- include "berth.pod" . | nindent 6 }}
      {{- range $key := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with index $placement $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: berth
          image: {{ include "berth.image" . | quote }}
          {{- include "berth.container" . | nindent 10 }}
          args:
            - run
            - --listen=0.0.0.0:9401
            - --retain-age={{ $history.age }}
            - --retain-size={{ $history.size }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- if $history.auditLog }}
            - --audit-log=-
            {{- end }}
            {{- if $history.tokenSecret }}
            - --history-listen=0.0.0.0:9402
            - --history-token-file=/etc/berth/history/tokens
            {{- $host := printf "%s.%s" $name .Release.Namespace }}
            - --history-host={{ $host }},{{ $host }}.svc,{{ $host }}.svc.cluster.local
            {{- end }}
            {{- range $history.hosts }}
            - {{ printf "--history-host=%s" . | quote }}
            {{- end }}
            {{- if include "berth.admits" . }}
            - --admission-listen=0.0.0.0:9443
            - --admission-service={{ $name }}
            {{- end }}
            {{- if .Values.sharedLbConfigSecret }}
            - --config=/etc/berth/shared-lb/config.json
            {{- end }}
            - --pod-name=$(POD_NAME)
            {{- if $hasStandby }}
            - --peer-listen=0.0.0.0:9403
            - {{ if $hasTokenFile }}--peer-token-file=/etc/berth/peer/token{{ else }}--peer-token-secret={{ $name }}-peer{{ end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          # Variables rather than flags, so that `kubectl exec … berth doctor` and `history` find them too.
          env:
            - {name: BERTH_DATA_DIR, value: /var/lib/berth}
            - {name: BERTH_APIS, value: {{ include "berth.apis" . | quote }}}
            {{- if (.Values.agent).enabled }}
            - {name: BERTH_AGENT_NAMESPACE, value: {{ include "berth.agentNamespace" . | quote }}}
            {{- end }}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.extraEnvFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 9401}
            - {name: history, containerPort: 9402}
            {{- if $hasStandby }}
            - {name: peer, containerPort: 9403}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: {{ if $hasStandby }}/availablez{{ else }}/readyz{{ end }}, port: metrics}
            periodSeconds: 5
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/berth}
            - {name: tmp, mountPath: /tmp}
            {{- if $history.tokenSecret }}
            - {name: history, mountPath: /etc/berth/history, readOnly: true}
            {{- end }}
            {{- if .Values.sharedLbConfigSecret }}
            - {name: shared-lb, mountPath: /etc/berth/shared-lb, readOnly: true}
            {{- end }}
            {{- if $hasTokenFile }}
            - {name: peer, mountPath: /etc/berth/peer, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $hasTokenFile }}
        - {name: peer, secret: {secretName: {{ quote .Values.peerTokenSecret }}}}
        {{- end }}
        {{- with $history.tokenSecret }}
        - {name: history, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.sharedLbConfigSecret }}
        - {name: shared-lb, secret: {secretName: {{ quote . }}}}
        {{- end }}
  {{- include "berth.volumeClaim" . | nindent 2 }}
