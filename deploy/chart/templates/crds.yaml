{{- /* Templates rather than crds/, so that an upgrade updates them. The annotation stops Helm deleting one. */ -}}
{{- if .Values.installCRDs }}
{{- $hasRules := semverCompare ">=1.25.0-0" .Capabilities.KubeVersion.Version }}
{{- range $api := splitList "," (include "berth.apis" .) }}
{{- $plain := $.Files.Get (printf "files/crds/%s-without-rules.yaml" $api) }}
{{- $file := and (not $hasRules) $plain | default ($.Files.Get (printf "files/crds/%s.yaml" $api)) }}
{{- range $text := rest (splitList "\n---\n" (print "\n" $file)) }}
---
{{ merge (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) (fromYaml $text) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
