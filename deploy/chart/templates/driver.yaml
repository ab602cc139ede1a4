{{- with .Values.driver.kind }}
{{- $name := printf "%s-driver" (include "berth.name" $) }}
{{- $driver := $.Values.driver }}
{{- $isNginx := eq . "nginx" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
spec:
  selector:
    {{- include "berth.labels" $ | nindent 4 }}
    app.kubernetes.io/component: driver
  ports:
    - {name: hooks, port: 9400}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  {{- if $isNginx }}
  # It carries the traffic, so an upgrade waits until you delete the pod.
  updateStrategy: {type: OnDelete}
  {{- end }}
  selector:
    matchLabels:
      {{- include "berth.labels" $ | nindent 6 }}
      app.kubernetes.io/component: driver
  template:
    metadata:
      labels:
        {{- include "berth.labels" $ | nindent 8 }}
        app.kubernetes.io/component: driver
    spec:
      automountServiceAccountToken: false
      {{- include "berth.pod" $ | nindent 6 }}
      {{- if $isNginx }}
      hostNetwork: true
      {{- end }}
      {{- with $driver.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      containers:
        - name: driver
          image: {{ print (include "berth.image" $) ($isNginx | ternary "-nginx" "") | quote }}
          {{- include "berth.container" $ | nindent 10 }}
          args:
            - driver
            - {{ . }}
            - --listen=0.0.0.0:9400
            - --token-file=/etc/berth/driver/token
            {{- if $isNginx }}
            - --data-dir=/var/lib/berth
            - --address={{ join "," $driver.addresses | required "driver.addresses is needed for nginx" }}
            {{- end }}
            {{- range $driver.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with $driver.extraEnvFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: hooks, containerPort: 9400}
          readinessProbe:
            httpGet: {path: /healthz, port: hooks}
          resources: {{ toJson $driver.resources }}
          volumeMounts:
            - {name: token, mountPath: /etc/berth/driver, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $isNginx }}
            - {name: data, mountPath: /var/lib/berth}
            {{- end }}
      volumes:
        - {name: token, secret: {secretName: {{ required "driver.tokenSecret is needed" $driver.tokenSecret | quote }}}}
        - {name: tmp, emptyDir: {}}
  {{- if $isNginx }}
  {{- include "berth.volumeClaim" $ | nindent 2 }}
  {{- end }}
{{- end }}
