{{- if .Values.edge.enabled }}
{{- $name := printf "%s-edge" (include "headgate.name" .) }}
{{- $config := include "headgate.edgeConfig" . }}
{{- $secrets := include "headgate.sharedSecrets" . | fromYaml }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "headgate.labels" . | nindent 4 }}
data:
  headgate.yaml: | {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  labels: {{- include "headgate.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "headgate.selector" . | nindent 6 }}
      app.kubernetes.io/component: edge
  template:
    metadata:
      labels: {{- include "headgate.labels" . | nindent 8 }}
        app.kubernetes.io/component: edge
      annotations:
        checksum/config: {{ sha256sum $config | quote }}
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.edge.nodeSelector }}
      tolerations: {{ toJson .Values.edge.tolerations }}
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: headgate
          {{- include "headgate.image" . | nindent 10 }}
          env:
            - {name: HEADGATE_CONFIG, value: /etc/headgate/config/headgate.yaml}
            # Not at /sys/fs/bpf, where the runtimes' AppArmor profiles forbid writing.
            - {name: HEADGATE_PIN_DIR, value: /run/bpffs/headgate}
            - {name: LIBXDP_BPFFS, value: /run/bpffs}
          ports:
            - {name: metrics, containerPort: {{ .Values.edge.metricsPort }}}
          {{- include "headgate.probes" "host: 127.0.0.1, port: metrics" | nindent 10 }}
          resources: {{ toJson .Values.edge.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # SYS_ADMIN finds the programs that are attached already, and includes the right to
              # load one. The last three let the process that serves give up root.
              add: [NET_ADMIN, SYS_ADMIN, CHOWN, SETUID, SETGID]
          volumeMounts:
            - {name: config, mountPath: /etc/headgate/config, readOnly: true}
            - {name: run, mountPath: /run/headgate}
            - {name: state, mountPath: /var/lib/headgate}
            - {name: bpffs, mountPath: /run/bpffs}
            {{- include "headgate.secretMounts" $secrets | indent 12 }}
            {{- range .Values.edge.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: run, emptyDir: {}}
        {{- if .Values.redis.url }}
        - {name: state, emptyDir: {}}
        {{- else }}
        - {name: state, hostPath: {path: /var/lib/{{ $name }}, type: DirectoryOrCreate}}
        {{- end }}
        - {name: bpffs, hostPath: {path: /sys/fs/bpf, type: Directory}}
        {{- include "headgate.secretVolumes" $secrets | indent 8 }}
        {{- range .Values.edge.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
