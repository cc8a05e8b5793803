apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "halfmq.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "halfmq.labels" . | nindent 4 }}
spec:
  # The operator elects no leader, so two must not run at once. Clusters keep serving without it.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "halfmq.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "halfmq.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "halfmq.name" . }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: {{ include "halfmq.image" (list $ "operator") | quote }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          args:
            - "--broker-image={{ include "halfmq.image" (list $ "broker") }}"
            - "--nameserver-image={{ include "halfmq.image" (list $ "nameserver") }}"
            - --image-pull-policy={{ .Values.images.pullPolicy }}
            - --certificate-lifetime={{ .Values.tls.certificateLifetime }}
            - --ca-lifetime={{ .Values.tls.caLifetime }}
            - --listen=0.0.0.0:5557
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
          ports:
            - name: http
              containerPort: 5557
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 3
            failureThreshold: 6
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
