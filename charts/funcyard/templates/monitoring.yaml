{{- $values := .Values.monitoring -}}
{{- $labels := include "funcyard.labels" (dict "root" $ "name" "monitoring") | fromYaml | merge (deepCopy $values.labels) -}}
{{- $metadata := dict "name" "funcyard" "namespace" .Release.Namespace "labels" $labels -}}
{{- if $values.podMonitor }}
{{- range $name, $spec := dict
  "funcyard" (dict "selector" (dict "matchLabels" (dict "app.kubernetes.io/name" "funcyard")))
  "funcyard-instances" (dict "namespaceSelector" (dict "any" true) "selector" (dict "matchLabels" (dict "app.kubernetes.io/managed-by" "funcyard"))) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ merge (dict "name" $name) $metadata | toJson }}
spec:
  {{- toYaml $spec | nindent 2 }}
  podMetricsEndpoints:
    - port: metrics
      # The platform's metrics name the app's namespace. A tenant's pod is not believed about
      # its own: its label is dropped for the true one.
      {{- if eq $name "funcyard" }}
      honorLabels: true
      {{- else }}
      metricRelabelings: [{action: labeldrop, regex: exported_namespace}]
      {{- end }}
{{- end }}
{{- end }}
{{- if $values.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $values.dashboard }}
{{- $source := dict "type" "prometheus" "uid" "${source}" }}
{{- $panels := list }}
{{- range $index, $panel := .Files.Get "files/panels.yaml" | replace "{IN}" `{namespace=~"$namespace",app=~"$app"}` | fromYamlArray }}
{{- $targets := list }}
{{- range $legend, $query := $panel.queries }}
{{- $targets = append $targets (dict "refId" (printf "Q%d" (len $targets)) "expr" $query "legendFormat" $legend) }}
{{- end }}
{{- $panels = append $panels (dict "id" (add1 $index) "type" "timeseries" "title" $panel.title "datasource" $source "targets" $targets
  "fieldConfig" (dict "defaults" (dict "unit" ($panel.unit | default "short") "min" 0))
  "gridPos" (dict "w" 12 "h" 8 "x" (mul 12 (mod $index 2)) "y" (mul 8 (div $index 2)))) }}
{{- end }}
{{- $variables := list (dict "name" "source" "type" "datasource" "query" "prometheus") }}
{{- range list "namespace" "app" }}
{{- $variables = append $variables (dict "name" . "type" "query" "datasource" $source "refresh" 2 "multi" true "includeAll" true "allValue" ".*"
  "query" (printf "label_values(funcyard_app_condition, %s)" .)) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ merge (dict "name" "funcyard-dashboard" "labels" (dict "grafana_dashboard" "1")) $metadata | toJson }}
data:
  funcyard.json: {{ dict "uid" "funcyard" "title" "funcyard" "schemaVersion" 39 "refresh" "30s" "time" (dict "from" "now-1h" "to" "now") "templating" (dict "list" $variables) "panels" $panels | toJson | quote }}
{{- end }}
