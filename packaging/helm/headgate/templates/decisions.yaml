{{- if .Values.decisions.enabled }}
{{- $name := include "headgate.name" . }}
{{- $config := include "headgate.decisionsConfig" . }}
{{- $rules := include "headgate.rules" . }}
{{- $shared := not (empty .Values.redis.url) }}
{{- $replicas := ternary (ternary 2 1 $shared) .Values.decisions.replicas (kindIs "invalid" .Values.decisions.replicas) | int }}
{{- if and (gt $replicas 1) (not $shared) }}{{ fail "several replicas need redis.url, or each would admit the whole limit" }}{{ end }}
{{- $secrets := include "headgate.sharedSecrets" . | fromYaml }}
{{- with .Values.tokenSecret }}{{ $_ := set $secrets "token" . }}{{ end }}
{{- with .Values.tlsSecret }}{{ $_ := set $secrets "tls" . }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "headgate.labels" . | nindent 4 }}
data:
  headgate.yaml: | {{- $config | nindent 4 }}
{{- with .Values.envoyRules.files }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $rules }}
  labels: {{- include "headgate.labels" $ | nindent 4 }}
data: {{- toYaml . | nindent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "headgate.labels" . | nindent 4 }}
spec:
  replicas: {{ $replicas }}
  strategy:
    {{- if $shared }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- else }}
    type: Recreate  # one daemon at a time can open the state
    {{- end }}
  selector:
    matchLabels: {{- include "headgate.selector" . | nindent 6 }}
      app.kubernetes.io/component: decisions
  template:
    metadata:
      labels: {{- include "headgate.labels" . | nindent 8 }}
        app.kubernetes.io/component: decisions
      annotations: {{- merge (dict "checksum/config" (sha256sum $config)) .Values.decisions.podAnnotations | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # A Service named headgate would otherwise set HEADGATE_ variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.decisions.drainSeconds 20 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.decisions.nodeSelector }}
      tolerations: {{ toJson .Values.decisions.tolerations }}
      affinity: {{ toJson .Values.decisions.affinity }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: headgate
          {{- include "headgate.image" . | nindent 10 }}
          env:
            - {name: HEADGATE_CONFIG, value: /etc/headgate/config/headgate.yaml}
          ports:
            - {name: http, containerPort: 7429}
            - {name: grpc, containerPort: 7430}
            - {name: metrics, containerPort: 9429}
          {{- include "headgate.probes" "port: metrics" | nindent 10 }}
          resources: {{ toJson .Values.decisions.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/headgate/config, readOnly: true}
            - {name: run, mountPath: /run/headgate}
            - {name: state, mountPath: /var/lib/headgate}
            {{- if $rules }}
            - {name: rules, mountPath: /etc/headgate/rules, readOnly: true}
            {{- end }}
            {{- include "headgate.secretMounts" $secrets | indent 12 }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: run, emptyDir: {}}
        {{- if $shared }}
        - {name: state, emptyDir: {}}
        {{- else }}
        - {name: state, persistentVolumeClaim: {claimName: {{ $name }}}}
        {{- end }}
        {{- if $rules }}
        - {name: rules, configMap: {name: {{ quote $rules }}}}
        {{- end }}
        {{- include "headgate.secretVolumes" $secrets | indent 8 }}
---
{{- if $shared }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "headgate.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "headgate.selector" . | nindent 6 }}
      app.kubernetes.io/component: decisions
{{- else }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  labels: {{- include "headgate.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep  # it has the only copy of the keys
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.decisions.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.decisions.persistence.size }}}
{{- end }}
{{- end }}
