{{- $name := include "millrace.name" . }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.secretName) }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  {{- include "millrace.metadata" . | nindent 2 }}
spec:
  serviceName: {{ $name }}-nodes
  replicas: {{ .Values.replicas }}
  # No node is ready before the others have started.
  podManagementPolicy: Parallel
  minReadySeconds: {{ .Values.minReadySeconds }}
  updateStrategy:
    type: {{ .Values.updateStrategy }}
  selector:
    matchLabels:
      {{- include "millrace.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "millrace.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      # Those variables would start with MILLRACE_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          {{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "millrace.selector" . | fromYaml)) }}
          {{- if eq .Values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            {{- toYaml (list $term) | nindent 12 }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- toYaml (list (dict "weight" 100 "podAffinityTerm" $term)) | nindent 12 }}
          {{- end }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "millrace.selector" . | nindent 14 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- if $value }}
      {{- toYaml (dict $key $value) | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: millrace
          image: {{ include "millrace.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "millrace.args" . | nindent 12 }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            # So that `kubectl exec POD -- millrace ...` needs no flags.
            - name: MILLRACE_CLIENT_BROKERS
              value: $(POD_NAME).{{ include "millrace.domain" . }}:9092
            - name: MILLRACE_CLIENT_ADMIN
              value: $(POD_NAME).{{ include "millrace.domain" . }}:9644
            {{- if .Values.schemaRegistry.enabled }}
            - name: MILLRACE_CLIENT_REGISTRY
              value: $(POD_NAME).{{ include "millrace.domain" . }}:8081
            {{- end }}
            {{- if .Values.tls.secretName }}
            - name: MILLRACE_CLIENT_TLS_CA
              value: /etc/millrace/tls/ca.crt
            {{- end }}
            {{- if .Values.sasl.secretName }}
            - name: MILLRACE_CLIENT_SASL_USER
              value: {{ include "millrace.literal" .Values.sasl.superuser | quote }}
            - name: MILLRACE_CLIENT_SASL_PASSWORD_FILE
              value: /etc/millrace/sasl/password
            {{- end }}
            {{- with .Values.remoteStore.url }}
            - name: MILLRACE_REMOTE_STORE
              value: {{ include "millrace.literal" . | quote }}
            {{- end }}
          {{- with .Values.remoteStore.secretName }}
          envFrom:
            - secretRef:
                name: {{ . | quote }}
          {{- end }}
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: peer, containerPort: 9093}
            - {name: http, containerPort: 9644}
            {{- if .Values.schemaRegistry.enabled }}
            - {name: registry, containerPort: 8081}
            {{- end }}
          # Only readiness depends on other nodes: a restart would not bring them back.
          startupProbe:
            httpGet: {path: /live, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /live, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: {{ .Values.seccomp.type }}
              {{- if eq .Values.seccomp.type "Localhost" }}
              localhostProfile: {{ .Values.seccomp.profile | quote }}
              {{- end }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/millrace}
            {{- range $use, $values := pick .Values "tls" "sasl" }}
            {{- if $values.secretName }}
            - {name: {{ $use }}, mountPath: /etc/millrace/{{ $use }}, readOnly: true}
            {{- end }}
            {{- end }}
      {{- if or .Values.tls.secretName .Values.sasl.secretName }}
      volumes:
        {{- range $use, $values := pick .Values "tls" "sasl" }}
        {{- if $values.secretName }}
        - name: {{ $use }}
          secret:
            secretName: {{ $values.secretName | quote }}
            defaultMode: 288 # 0440
        {{- end }}
        {{- end }}
      {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size }}
