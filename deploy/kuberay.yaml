# Needs the KubeRay operator 1.6 or later, an image built with MORE='ray[default]', and a claim named
# setfleet-runs. Metrics are on the head pod's loopback: reach them with kubectl port-forward.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: setfleet
spec:
  entrypoint: setfleet train can --address 127.0.0.1:6379 --robots 64 --metrics-port 9464 --out /runs/can
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: submitter
          image: &image setfleet:0.1.0 # as your cluster can pull it
          env: &env
            - {name: OMP_NUM_THREADS, value: "1"}
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token} # the operator makes a token, and gives it to every pod
    headGroupSpec:
      rayStartParams: {disable-usage-stats: "true"}
      template:
        spec:
          automountServiceAccountToken: false
          securityContext: {fsGroup: 1000}
          containers:
            - name: head # also the learner's; add nvidia.com/gpu to its limits for a large network
              image: *image
              env: *env
              resources:
                limits: {cpu: "4", memory: 8Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - {name: runs, persistentVolumeClaim: {claimName: setfleet-runs}}
    workerGroupSpecs:
      - groupName: robots
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            automountServiceAccountToken: false
            containers:
              - name: worker
                image: *image
                env: *env
                resources:
                  limits: {cpu: "4", memory: 6Gi}
