{{- if and .Values.seccomp.install (eq .Values.seccomp.type "Localhost") }}
# Copies the image's seccomp profile to each machine. A node's container waits until it is there.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "millrace.name" . }}-seccomp
  {{- include "millrace.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: millrace-seccomp
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: millrace-seccomp
        app.kubernetes.io/instance: {{ .Release.Name | quote }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- if $value }}
      {{- toYaml (dict $key $value) | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: install
          image: {{ include "millrace.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - sh
            - -ec
            - |
              install -m 0644 /usr/share/millrace/seccomp.json /profiles/{{ .Values.seccomp.profile }}.new
              mv /profiles/{{ .Values.seccomp.profile }}.new /profiles/{{ .Values.seccomp.profile }}
              exec sleep infinity
          resources:
            requests: {cpu: 1m, memory: 8Mi}
            limits: {memory: 32Mi}
          securityContext:
            # The directory is root's.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - {name: profiles, mountPath: /profiles}
      volumes:
        - name: profiles
          hostPath:
            path: {{ .Values.seccomp.directory | quote }}
            type: DirectoryOrCreate
{{- end }}
