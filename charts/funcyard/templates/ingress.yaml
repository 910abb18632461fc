{{- $it := dict "root" $ "name" "frontend" -}}
{{- with .Values.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "funcyard.metadata" $it | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- with .tls }}
  tls: {{ toJson . }}
  {{- end }}
  rules:
    {{- range .hosts | default (list "") }}
    - http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: funcyard-frontend, port: {name: http}}
      {{- with . }}
      host: {{ . | quote }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- with .Values.httpRoute }}
{{- if .enabled }}
{{- if not .parentRefs }}
{{- fail "httpRoute.parentRefs must name a Gateway, such as [{name: public, namespace: gateways}]" }}
{{- end }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {{- include "funcyard.metadata" $it | nindent 2 }}
spec:
  parentRefs: {{ toJson .parentRefs }}
  hostnames: {{ .hostnames | default (list (printf "*.%s" $.Values.domain)) | toJson }}
  rules:
    - backendRefs:
        - {name: funcyard-frontend, port: {{ $.Values.frontend.service.port }}}
      # A gateway's own default is often 15 s, and the FrontEnd answers within 230 s.
      timeouts: {request: 240s}
{{- end }}
{{- end }}
