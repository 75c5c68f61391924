{{- /* A small PostgreSQL for the history. Jobs do not depend on it, so it has one pod and no PodDisruptionBudget. */}}
{{- if include "startline.hasPostgres" . }}
{{- $postgres := .Values.history.postgresql }}
{{- $name := include "startline.postgresName" . }}
{{- $selector := include "startline.selector" (list . "history") | fromYaml }}
{{- if not $postgres.passwordSecretName }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "startline.metadata" (list . "history") | nindent 2 }}
data:
  password: {{ include "startline.postgresPassword" . | b64enc }}
---
{{- end }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
  {{- include "startline.metadata" (list . "history" (dict "annotations" $keep)) | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- include "startline.fields" (pick $postgres "storageClassName") | nindent 2 }}
  resources:
    requests: {storage: {{ $postgres.size }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "startline.metadata" (list . "history") | nindent 2 }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports: [{name: tcp-postgres, port: 5432, targetPort: postgres, protocol: TCP}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "startline.metadata" (list . "history") | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  # With the default policy, a pod that never became ready is not replaced when its values are corrected.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      {{- /* A label with the version would restart the database in every upgrade, just as the leader writes its last rows. */}}
      labels: {{- omit (include "startline.labels" (list . "history") | fromYaml) "app.kubernetes.io/version" "helm.sh/chart" | toYaml | nindent 8 }}
      {{- include "startline.fields" (dict "annotations" (include "startline.postgresPasswordAnnotation" . | fromYaml)) | nindent 6 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- $scheduling := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- include "startline.fields" (merge (dict "securityContext" $postgres.podSecurityContext) $scheduling) | nindent 6 }}
      containers:
        - name: postgres
          image: {{ quote $postgres.image }}
          command: [sh, -c, {{ .Files.Get "files/postgres.sh" | quote }}]
          env:
            - {name: PGDATA, value: /var/lib/postgresql/history}
            - {name: PGHOST, value: /var/run/postgresql}
            - {name: PGUSER, value: startline}
            - name: STARTLINE_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ include "startline.postgresPasswordSecret" . | quote }}, key: password}}
          ports: [{name: postgres, containerPort: 5432, protocol: TCP}]
          readinessProbe:
            exec: {command: [pg_isready, --quiet]}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- include "startline.fields" (pick $postgres "resources") | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
            - {name: socket, mountPath: /var/run/postgresql}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: {{ $name }}}
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
{{- if ne (include "startline.ingressPolicies" .) "false" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "startline.metadata" (list . "history") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Linkerd and Istio tunnel through the last two.
    - ports: [{port: 5432, protocol: TCP}, {port: 4143, protocol: TCP}, {port: 15008, protocol: TCP}]
      from:
        - podSelector:
            matchLabels: {{- include "startline.selector" (list . "controller") | nindent 14 }}
        {{- with $postgres.allowFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
