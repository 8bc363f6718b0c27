# This manifest has not been applied to a cluster by the project's tests.
# Set `image` to your build of deploy/Dockerfile. As for Triton, a storageUri holds NAME/VERSION/model.onnx.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: whimbrel
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8080"
  supportedModelFormats:
    - name: onnx
      version: "1"
      autoSelect: false
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: whimbrel:0.1.0
      args:
        - --model-repository=/mnt/models
        - --http-port=8080
        - --grpc-port=9000
        - --poll-seconds=0
        # Together they stay within the 30 seconds that Kubernetes gives a pod to end.
        - --drain-delay-seconds=5
        - --drain-seconds=20
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {cpu: "2", memory: 4Gi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        runAsNonRoot: true
