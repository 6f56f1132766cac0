# Needs the KubeRay operator, an image built with MORE='ray[default]', a claim named setfleet-runs, and:
#   kubectl create secret generic setfleet --from-literal=token=$(openssl rand -hex 32)
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: setfleet
spec:
  entrypoint: setfleet train can --address 127.0.0.1:6379 --robots 64 --out /runs/can
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: submitter
          image: &image setfleet:0.1.0 # as your cluster can pull it
          env: &env
            - {name: RAY_AUTH_MODE, value: token}
            - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: setfleet, key: token}}}
            - {name: SETFLEET_TOKEN, valueFrom: {secretKeyRef: {name: setfleet, key: token}}}
            - {name: OMP_NUM_THREADS, value: "1"}
  rayClusterSpec:
    rayVersion: 2.61.0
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
