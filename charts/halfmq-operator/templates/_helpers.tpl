{{/* Release "halfmq" and release "halfmq-operator" both give halfmq-operator. */}}
{{- define "halfmq.name" -}}
{{- if contains "halfmq" .Release.Name -}}
{{- printf "%s-operator" (trimSuffix "-operator" .Release.Name) -}}
{{- else -}}
{{- printf "%s-halfmq-operator" .Release.Name | trunc 63 | trimSuffix "-" -}}
{{- end -}}
{{- end -}}

{{- define "halfmq.selector" -}}
app.kubernetes.io/name: halfmq-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "halfmq.labels" -}}
{{ include "halfmq.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* Takes (list $ TARGET). */}}
{{- define "halfmq.image" -}}
{{- $root := first . -}}
{{- get $root.Values.images (last .) | default (printf "localhost/halfmq-%s:%s" (last .) $root.Chart.AppVersion) -}}
{{- end -}}
