apiVersion: v2
name: fedbeam
description: Federated learning of mm-wave beam predictors, with a cloud, edges and optimizers
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
