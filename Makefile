# docs/testing.md explains the variables.

.PHONY: help dist install test cluster-test demo demo-picture chaos simulate model mutants bench lint generate install-test upgrade-test \
  image-test vm-test oldest-test

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-14s %s\n", $$1, $$2 }' Makefile

dist: ## Build the static binary dist/singleton and the image dist/image.tar
	@hack/dist

install: ## Build the image, push it to IMAGE, and install the chart onto the kubectl context CONTEXT
	@hack/install

test: ## Run every test, on throwaway clusters (needs root)
	@hack/test

cluster-test: ## Run the cluster tests whose names contain one of the words in ONLY
	@hack/cluster-test $(ONLY)

demo: ## Show a lost node, a bad release, a handoff and a crash (KEEP=1 to play on; ON=kind or ON=KUBECONFIG-FILE)
	@hack/demo

demo-picture: ## Run the demo, and draw its output as docs/demo.svg
	@hack/demo-picture

chaos: export CHAOS_SECONDS ?= 300
chaos: export CHAOS_SVG ?= $(CURDIR)/dist/chaos.svg
chaos: ## Make random faults for CHAOS_SECONDS, then give a verdict and draw dist/chaos.svg
	@mkdir -p dist
	@hack/cluster-test random_faults_never_make_two_active

simulate: export SEEDS ?= 1000000
simulate: ## Simulate the lease protocol under random faults, for SEEDS seeds from FIRST_SEED
	@hack/prove test simulation:: --nocapture

model: export FAULTS ?= 3
model: ## Explore every run of the lease protocol that has at most FAULTS faults
	@hack/prove test model:: --nocapture

mutants: ## Take out each safety rule in turn (or those named by ONLY), and confirm that a check notices
	@hack/prove mutants "$$ONLY"

bench: dist ## Measure beside the peers, and rewrite docs/performance.md; or only the sections in ONLY
	@BENCH=1 PROFILE=release CLUSTERS=1 hack/cluster-test $(ONLY)

lint: ## Check the Rust, the shell scripts, the chart, the workflows and the dependencies
	@hack/lint

generate: ## Rewrite crds/, deploy/install.yaml and the tables of docs/reference.md
	@hack/generate

install-test: ## Try `cargo install` and a packaged chart outside the checkout (a whole build; needs root)
	@hack/install-test

upgrade-test: ## Upgrade release 0.1.0 under running workloads (builds it, unless OLD_BINARY names it; needs root)
	@hack/upgrade-test

image-test: ## Build the Dockerfile with buildah, and try `make install` on a throwaway cluster (needs root)
	@hack/image-test

vm-test: ## Run the fence's tests and the demo under systemd and cgroup v2, in a virtual machine (needs root)
	@hack/vm-test $(ONLY)

oldest-test: export KUBERNETES_VERSION ?= 1.30.3
oldest-test: export SINGLETON_STATE_DIR = /var/tmp/singleton-operator-$(KUBERNETES_VERSION)
oldest-test: ## Run a short suite on the oldest Kubernetes that the chart allows (needs root)
	@CLUSTER=singleton-oldest hack/cluster-test the_tutorial webhook::owners a_release_that_crashes \
	  a_frozen_app a_lone_server a_handoff_waits_for_an_acknowledgement a_drain_fails_no_request
