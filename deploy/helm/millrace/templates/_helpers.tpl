{{/* Kubernetes adds 11 characters to a StatefulSet's name, in a label of at most 63. */}}
{{- define "millrace.name" -}}
{{- $name := ternary .Release.Name (printf "%s-millrace" .Release.Name) (contains "millrace" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{/* Each node's name is its pod's, under this. */}}
{{- define "millrace.domain" -}}
{{ include "millrace.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* The first three nodes, however many there are, so that scaling restarts none. */}}
{{- define "millrace.seeds" -}}
{{- range $index := until 3 -}}
{{ if $index }},{{ end }}{{ include "millrace.name" $ }}-{{ $index }}.{{ include "millrace.domain" $ }}:9093
{{- end -}}
{{- end }}

{{- define "millrace.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{- define "millrace.selector" -}}
app.kubernetes.io/name: millrace
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "millrace.labels" -}}
{{ include "millrace.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "millrace.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "millrace.labels" . | nindent 2 }}
{{- end }}

{{/* A value as an argument. JSON keeps a large number from becoming 1e+06, and Kubernetes expands $. */}}
{{- define "millrace.literal" -}}
{{ ternary (toString .) (toJson .) (kindIs "string" .) | replace "$" "$$" }}
{{- end }}

{{/* The peer port is 9093 of the listening address, and the others dial the advertised host. */}}
{{- define "millrace.args" -}}
- start
- --data-dir=/var/lib/millrace
- --node-id=$(POD_INDEX)
- --listen=0.0.0.0:9092
- --advertise=$(POD_NAME).{{ include "millrace.domain" . }}:9092
- --seeds={{ include "millrace.seeds" . }}
- --http=0.0.0.0:9644
{{- if .Values.schemaRegistry.enabled }}
- --registry=0.0.0.0:8081
{{- end }}
{{- if not .Values.tls.secretName }}
{{- $service := printf "%s.%s" (include "millrace.name" .) .Release.Namespace }}
- --http-hosts={{ $service }},{{ $service }}.svc,{{ $service }}.svc.{{ .Values.clusterDomain }}
{{- end }}
- --log-level={{ .Values.logLevel }}
- --log-format={{ .Values.logFormat }}
{{- with .Values.shards }}
- --shards={{ . }}
{{- end }}
{{- with .Values.memory }}
- --memory={{ . }}
{{- end }}
{{- if .Values.tls.secretName }}
- --tls-cert=/etc/millrace/tls/tls.crt
- --tls-key=/etc/millrace/tls/tls.key
- --tls-ca=/etc/millrace/tls/ca.crt
- --peer-tls
- --http-tls
{{- end }}
{{- if .Values.sasl.secretName }}
- --sasl
- {{ printf "--superuser=%s" (include "millrace.literal" .Values.sasl.superuser) | quote }}
- --superuser-password-file=/etc/millrace/sasl/password
{{- end }}
{{- range $key, $value := .Values.settings }}
- {{ printf "--set=%s=%s" $key (include "millrace.literal" $value) | quote }}
{{- end }}
{{- end }}
