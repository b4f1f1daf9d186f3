# Needs a PostgreSQL, the image, and the Secret "calibrant"; docs/deploying.md has the steps.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: calibrant
spec:
  replicas: 2
  selector:
    matchLabels:
      app: calibrant
  template:
    metadata:
      labels:
        app: calibrant
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would add CALIBRANT_* variables of their own
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: calibrant
          image: calibrant:0.1.0 # replace with the name that you pushed it under
          ports:
            - name: http
              containerPort: 8000
          env:
            # Not optional: without it, each replica would keep a SQLite file of its own.
            - name: CALIBRANT_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: calibrant, key: database-url }
            - name: CALIBRANT_ADMIN_KEY
              valueFrom:
                secretKeyRef: { name: calibrant, key: admin-key }
            - name: CALIBRANT_WEBHOOK_URL
              valueFrom:
                secretKeyRef: { name: calibrant, key: webhook-url, optional: true }
            - name: CALIBRANT_WEBHOOK_SECRET
              valueFrom:
                secretKeyRef: { name: calibrant, key: webhook-secret, optional: true }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          # Not /readyz: a restart does not bring a database back.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"] # until the Service has stopped sending requests here
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: calibrant
spec:
  selector:
    app: calibrant
  ports:
    - name: http
      port: 8000
      targetPort: http
