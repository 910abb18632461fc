{{/*
Where packages lie: "bucket", "claim", "ephemeral" or nothing. A claim that nothing can bind would
fail `helm install --wait`, and an emptyDir that nobody asked for would lose the code of every
sleeping app at its first restart. So a cluster without storage gets no store, and is told so.
*/}}
{{- define "funcyard.packages.storage" -}}
{{- $volume := .Values.packages.volume -}}
{{- if .Values.packages.url -}}
bucket
{{- else if $volume.ephemeral -}}
ephemeral
{{- else -}}
{{- /* `helm template`, and so Argo CD, sees no cluster at all. */ -}}
{{- $bindable := or $volume.existingClaim $volume.storageClass
  (not (lookup "v1" "Namespace" "" "kube-system"))
  (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "funcyard-packages") -}}
{{- if not $bindable -}}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items -}}
{{- $bindable = or $bindable (eq (dig "annotations" "storageclass.kubernetes.io/is-default-class" "" .metadata) "true") -}}
{{- end -}}
{{- end -}}
{{- if not $bindable -}}
{{- range (lookup "v1" "PersistentVolume" "" "").items -}}
{{- $bindable = or $bindable (and (not .spec.storageClassName) (not .spec.claimRef)) -}}
{{- end -}}
{{- end -}}
{{- if $bindable }}claim{{ end -}}
{{- end -}}
{{- end }}

{{- $values := .Values.packages -}}
{{- $storage := include "funcyard.packages.storage" . -}}
{{- $it := dict "root" $ "name" "packages" "values" $values -}}
{{- if $storage }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "funcyard.metadata" $it | nindent 2 }}
  {{- with $values.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "funcyard.metadata" $it | nindent 2 }}
spec:
  replicas: {{ ternary $values.replicas 1 (eq $storage "bucket") }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "funcyard.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "funcyard.labels" $it | nindent 8 }}
        {{- with $values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: funcyard-packages
      {{- include "funcyard.podSettings" $it | nindent 6 }}
      {{- if eq $storage "claim" }}
      # A volume is bound to one node, so a new pod starts beside the old one and leaves no gap.
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "funcyard.selector" $it | nindent 18 }}
      {{- end }}
      containers:
        - {{- include "funcyard.container" $it | nindent 10 }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          env:
            - {name: FUNCYARD_PACKAGES_URL, value: {{ $values.url | default "file:///packages" | quote }}}
            - {name: FUNCYARD_KEEP_DAYS, value: {{ $values.keepDays | quote }}}
            - {name: FUNCYARD_NAMESPACE_QUOTA_GIB, value: {{ $values.namespaceQuotaGiB | quote }}}
            - {name: FUNCYARD_LOG_LEVEL, value: {{ .Values.logLevel }}}
            {{- with $values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with $values.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          volumeMounts:
            - {name: uploads, mountPath: /tmp}
            {{- if ne $storage "bucket" }}
            - {name: packages, mountPath: /packages}
            {{- end }}
      volumes:
        - {name: uploads, emptyDir: {}}
        {{- if eq $storage "ephemeral" }}
        - {name: packages, emptyDir: {}}
        {{- else if eq $storage "claim" }}
        - name: packages
          persistentVolumeClaim:
            claimName: {{ $values.volume.existingClaim | default "funcyard-packages" | quote }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "funcyard.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "funcyard.selector" $it | nindent 4 }}
  ports: [{name: http, port: 80, targetPort: http}]
---
{{ include "funcyard.disruptionBudget" $it }}
{{- if and (eq $storage "claim") (not $values.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "funcyard.metadata" $it | nindent 2 }}
  # It holds the only copy of every published app.
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $values.volume.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ $values.volume.size | quote }}}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "funcyard.metadata" $it | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "funcyard.selector" $it | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # From new hosts and from the API server, which no selector can name. Both bring a proof.
    - ports: [{port: 8080}]
    {{- include "funcyard.metricsIngress" . | nindent 4 }}
{{- end }}
{{- end }}
