{{- define "headgate.name" -}}
{{- $name := ternary .Release.Name (printf "%s-headgate" .Release.Name) (contains "headgate" .Release.Name) -}}
{{- $name | trunc 56 | trimSuffix "-" -}}
{{- end }}

{{- define "headgate.selector" -}}
app.kubernetes.io/name: headgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "headgate.labels" -}}
{{ include "headgate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "headgate.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The ConfigMap with the rules, or nothing. */}}
{{- define "headgate.rules" -}}
{{- with .Values.envoyRules -}}
{{- if and .files .existingConfigMap }}{{ fail "give envoyRules.files or existingConfigMap, not both" }}{{ end -}}
{{- .existingConfigMap | default (ternary (printf "%s-rules" (include "headgate.name" $)) "" (not (empty .files))) -}}
{{- end -}}
{{- end }}

{{/* What both kinds of pod have of headgate.yaml. */}}
{{- define "headgate.sharedConfig" -}}
{{- $config := deepCopy .Values.config -}}
{{- if $config.edge }}{{ fail "put the edge section under edge.config" }}{{ end -}}
{{- $store := $config.store | default dict -}}
{{- if $store.url }}{{ fail "give the store's URL as redis.url" }}{{ end -}}
{{- if and .Values.redis.passwordSecret (not .Values.redis.url) }}{{ fail "redis.passwordSecret needs redis.url" }}{{ end -}}
{{- with .Values.redis.url -}}
{{- if not (contains "://" .) }}{{ fail "redis.url must be a URL, such as redis://redis:6379" }}{{ end -}}
{{- if regexMatch "://[^/]*:.+@" . }}{{ fail "keep the password out of redis.url, which goes into a ConfigMap: use redis.passwordSecret" }}{{ end -}}
{{- $_ := set $store "url" . -}}
{{- end -}}
{{- if .Values.redis.passwordSecret }}{{ $_ := set $store "password_file" "/etc/headgate/redis/password" }}{{ end -}}
{{- $_ := set $config "store" $store -}}
{{- toYaml $config -}}
{{- end }}

{{- define "headgate.decisionsConfig" -}}
{{- $config := include "headgate.sharedConfig" . | fromYaml -}}
{{- $any := ternary "[::]" "0.0.0.0" .Values.decisions.ipv6 -}}
{{- $api := dict "listen" (list (print $any ":7429")) "grpc_listen" (print $any ":7430") "metrics_listen" (print $any ":9429") -}}
{{- $_ := set $api "threads" .Values.decisions.threads -}}
{{- $_ := set $api "drain_time" (printf "%ds" (int .Values.decisions.drainSeconds)) -}}
{{- $_ := set $api "token_file" (ternary "none" "/etc/headgate/token/token" (empty .Values.tokenSecret)) -}}
{{- if .Values.tlsSecret }}{{ $_ := set $api "tls" (dict "certificate" "/etc/headgate/tls/tls.crt" "key" "/etc/headgate/tls/tls.key") }}{{ end -}}
{{- if include "headgate.rules" . }}{{ $_ := set $api "envoy_rules" (list "/etc/headgate/rules") }}{{ end -}}
{{- range $key, $_ := $api }}{{ if hasKey ($config.api | default dict) $key }}{{ fail (printf "the chart sets api.%s: see tokenSecret, tlsSecret, envoyRules, decisions and service in values.yaml" $key) }}{{ end }}{{ end -}}
{{- toYaml (set $config "api" (merge $api ($config.api | default dict))) -}}
{{- end }}

{{/*
An edge pod is on the node's network, so it takes no requests there. It detaches when it ends, since
a filter that outlived the chart would have nobody to lift its bans.
*/}}
{{- define "headgate.edgeConfig" -}}
{{- $config := omit (include "headgate.sharedConfig" . | fromYaml) "api" "admin" -}}
{{- $api := dict "listen" (list "unix:/run/headgate/api.sock") "threads" 1 "allow" (dig "allow" list (.Values.config.api | default dict)) -}}
{{- $_ := set $api "metrics_listen" (printf "%s:%d" .Values.edge.metricsAddress (int .Values.edge.metricsPort)) -}}
{{- if not .Values.edge.interfaces }}{{ fail "edge.interfaces must name the nodes' public interfaces" }}{{ end -}}
{{- $edge := mergeOverwrite (dict "on_exit" "detach") (deepCopy .Values.edge.config) (dict "interfaces" .Values.edge.interfaces) -}}
{{- toYaml (mergeOverwrite $config (dict "api" $api "edge" $edge)) -}}
{{- end }}

{{/* Secrets' names by their folder under /etc/headgate. Whole folders, so that changes arrive. */}}
{{- define "headgate.sharedSecrets" -}}
{{- $secrets := dict -}}
{{- with .Values.redis.passwordSecret }}{{ $_ := set $secrets "redis" . }}{{ end -}}
{{- range .Values.extraSecrets }}{{ $_ := set $secrets (printf "secrets/%s" .) . }}{{ end -}}
{{- toYaml $secrets -}}
{{- end }}

{{- define "headgate.secretMounts" -}}
{{- range $folder, $_ := . }}
- {name: secret-{{ sha256sum $folder | trunc 8 }}, mountPath: /etc/headgate/{{ $folder }}, readOnly: true}
{{- end }}
{{- end }}

{{- define "headgate.secretVolumes" -}}
{{- range $folder, $name := . }}
- {name: secret-{{ sha256sum $folder | trunc 8 }}, secret: {secretName: {{ quote $name }}, defaultMode: 288}}
{{- end }}
{{- end }}

{{/* Takes the members of httpGet that say where. */}}
{{- define "headgate.probes" -}}
startupProbe:
  httpGet: {path: /healthz, {{ . }}}
  periodSeconds: 1
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /healthz, {{ . }}}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, {{ . }}}
  periodSeconds: 2
  timeoutSeconds: 2
{{- end }}
