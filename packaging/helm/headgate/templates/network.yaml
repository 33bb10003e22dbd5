{{- if .Values.decisions.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "headgate.name" . }}
  labels: {{- include "headgate.labels" . | nindent 4 }}
spec:
  selector: {{- include "headgate.selector" . | nindent 4 }}
    app.kubernetes.io/component: decisions
  ports:
    - {name: http, port: {{ .Values.service.httpPort }}, targetPort: http, appProtocol: {{ ternary "http" "https" (empty .Values.tlsSecret) }}}
    - {name: grpc, port: {{ .Values.service.grpcPort }}, targetPort: grpc, appProtocol: {{ ternary "grpc" "tls" (empty .Values.tlsSecret) }}}
    - {name: metrics, port: 9429, targetPort: metrics, appProtocol: http}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "headgate.name" . }}
  labels: {{- include "headgate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "headgate.selector" . | nindent 6 }}
      app.kubernetes.io/component: decisions
  policyTypes: [Ingress]
  ingress:
    - from: {{ prepend .Values.networkPolicy.from (dict "podSelector" dict) | toJson }}
    - ports: [{port: metrics}]
{{- end }}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
{{- if and .Values.edge.enabled (ne .Values.edge.metricsAddress "127.0.0.1") }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "headgate.name" . }}-edge
  labels: {{- include "headgate.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "headgate.selector" . | nindent 4 }}
    app.kubernetes.io/component: edge
  ports:
    - {name: metrics, port: {{ .Values.edge.metricsPort }}, targetPort: metrics}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "headgate.name" . }}
  labels: {{- merge (include "headgate.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "headgate.selector" . | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics, interval: {{ quote .Values.serviceMonitor.interval }}}
{{- end }}
