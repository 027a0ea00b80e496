package tools

import "runtime"

// Tool is the name of a program that the lab can get.
type Tool string

// The tools.
const (
	Etcd              Tool = "etcd"
	Etcdctl           Tool = "etcdctl"
	APIServer         Tool = "kube-apiserver"
	ControllerManager Tool = "kube-controller-manager"
	Scheduler         Tool = "kube-scheduler"
	Kubectl           Tool = "kubectl"
	Kubelet           Tool = "kubelet"
	Helm              Tool = "helm"
	Prometheus        Tool = "prometheus"
	Promtool          Tool = "promtool"
	GolangciLint      Tool = "golangci-lint"
)

const (
	kubernetesVersion = "1.34.3"
	etcdVersion       = "3.4.16"
	helmVersion       = "4.2.0"
	prometheusVersion = "2.34.0"
	linterVersion     = "2.12.2"
)

// pin says where one version of a tool comes from.
type pin struct {
	version   string
	conda     string   // Package on conda-forge.
	debian    []string // Packages that may hold it, where conda-forge has none.
	url       string   // The makers' binary, or a .tar.gz that holds it.
	checksums string   // The makers' SHA-256 file for url.
	goPackage string   // Last resort, for go install.
}

func catalog() map[Tool]pin {
	const platform = "linux-" + runtime.GOARCH
	kubernetes := func(tool Tool, conda string) pin {
		url := "https://dl.k8s.io/release/v" + kubernetesVersion + "/bin/linux/" + runtime.GOARCH + "/" + string(tool)
		return pin{version: kubernetesVersion, conda: conda, url: url, checksums: url + ".sha256"}
	}
	github := func(repo, version, conda, archive, checksums string) pin {
		base := "https://github.com/" + repo + "/releases/download/v" + version + "/"
		return pin{version: version, conda: conda, url: base + archive + ".tar.gz", checksums: base + checksums}
	}
	prometheus := github("prometheus/prometheus", prometheusVersion, "prometheus",
		"prometheus-"+prometheusVersion+"."+platform, "sha256sums.txt")
	etcd := github("etcd-io/etcd", etcdVersion, "etcd", "etcd-v"+etcdVersion+"-"+platform, "SHA256SUMS")
	promtool := prometheus
	promtool.conda, promtool.debian = "", []string{"promtool", "prometheus"}
	linter := github("golangci/golangci-lint", linterVersion, "golangci-lint",
		"golangci-lint-"+linterVersion+"-"+platform, "golangci-lint-"+linterVersion+"-checksums.txt")
	linter.goPackage = "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0"
	const helm = "https://get.helm.sh/helm-v" + helmVersion + "-" + platform + ".tar.gz"

	return map[Tool]pin{
		Etcd:              etcd,
		Etcdctl:           etcd,
		APIServer:         kubernetes(APIServer, "kubernetes-server"),
		ControllerManager: kubernetes(ControllerManager, "kubernetes-server"),
		Scheduler:         kubernetes(Scheduler, "kubernetes-server"),
		Kubectl:           kubernetes(Kubectl, "kubernetes-client"),
		Kubelet:           kubernetes(Kubelet, "kubernetes-node"),
		Helm:              {version: helmVersion, conda: "kubernetes-helm", url: helm, checksums: helm + ".sha256sum"},
		Prometheus:        prometheus,
		Promtool:          promtool,
		GolangciLint:      linter,
	}
}
