{{- /* Templates rather than crds/, so that an upgrade updates them. */ -}}
{{- /* Deleting a CRD deletes its objects, so Helm, Argo CD and Flux are each told to keep it. */ -}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- if .Values.installCRDs }}
{{- $hasRules := semverCompare ">=1.25.0-0" .Capabilities.KubeVersion.Version }}
{{- range $api := splitList "," (include "berth.apis" .) }}
{{- $plain := $.Files.Get (printf "files/crds/%s-without-rules.yaml" $api) }}
{{- $file := and (not $hasRules) $plain | default ($.Files.Get (printf "files/crds/%s.yaml" $api)) }}
{{- range $text := rest (splitList "\n---\n" (print "\n" $file)) }}
---
{{ merge (dict "metadata" (dict "annotations" (deepCopy $keep))) (fromYaml $text) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
