//go:build vm

package vm_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

// forTheLab fits the guide to the guest's images, small disks and slow processor,
// and to a reader who has no terminal and has built the plugin already.
var forTheLab = strings.NewReplacer(
	"image: registry.example/diskwarden:v0.1.0", strings.Replace(agentValues, "health: {", "health: {absenceGrace: 5s, ", 1),
	"image: busybox", "image: "+guest.BusyboxImage,
	"storage: 1Gi", "storage: 1Mi",
	"go install ./cmd/kubectl-diskwarden\n", "",
	"$PV --wait", "$PV --wait --yes",
	"replace $PV", "replace $PV --yes",
)

// reader types the code blocks of a page, one after the other.
type reader struct {
	t      *testing.T
	blocks [][]string
	home   string
	env    []string
}

func newReader(t *testing.T, page, kubeconfig string) *reader {
	text, err := os.ReadFile(filepath.Join(tools.Checkout(t), page))
	scope.Must(t, err)
	r := &reader{t: t, home: t.TempDir(), blocks: regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(string(text), -1)}
	for _, target := range []string{tools.Path(t, tools.Kubectl), tools.Path(t, tools.Helm), lab.PluginBinary(t), filepath.Join(tools.Checkout(t), "deploy")} {
		scope.Must(t, os.Symlink(target, filepath.Join(r.home, filepath.Base(target))))
	}
	r.env = []string{"HOME=" + r.home, "KUBECONFIG=" + kubeconfig, "PATH=" + r.home + ":" + os.Getenv("PATH")}
	return r
}

func (r *reader) next() string {
	block := r.blocks[0][1]
	r.blocks = r.blocks[1:]
	return forTheLab.Replace(block)
}

// typesNext runs the next block, which must succeed and print those texts.
func (r *reader) typesNext(texts ...string) {
	r.t.Helper()
	block := r.next()
	cmd := exec.Command("sh", "-euc", "exec 2>&1\n"+block)
	cmd.Dir, cmd.Env = r.home, r.env
	said, err := proc.Output(r.t.Context(), cmd)
	r.t.Logf("$ %s%s", block, said)
	scope.Must(r.t, err)
	for _, text := range texts {
		if !strings.Contains(said, text) {
			r.t.Fatalf("the commands do not print %q", text)
		}
	}
}

func TestGettingStarted(t *testing.T) {
	t.Parallel()
	var disks []*guest.Disk
	for _, serial := range strings.Fields("A B C D") {
		disks = append(disks, small(guest.NVMe("GUIDE"+serial)))
	}
	n := joinedNode(t, "", disks...)
	used := disks[3]
	used.Fill(t)
	r := newReader(t, "docs/getting-started.md", n.Cluster.Kubeconfig)
	labelled := func(d *guest.Disk, key, value string) corev1.PersistentVolume {
		return n.volume(t, d, "has the "+key+" "+value, func(pv *corev1.PersistentVolume) bool { return pv.Labels["diskwarden.io/"+key] == value })
	}

	scope.Must(t, os.WriteFile(filepath.Join(r.home, "my-values.yaml"), []byte(r.next()), 0o644))
	r.typesNext("local-nvme created")
	r.typesNext("successfully rolled out")
	r.typesNext("GUIDEA", "GUIDED")
	if pvs := n.Cluster.Kubectl(t, "get", "pv", "-o", "name"); pvs != "" {
		t.Fatalf("the observer made %s", pvs)
	}

	r.typesNext("successfully rolled out")
	n.offered(t, nil, disks[:3]...)
	r.env = append(r.env, "PV="+labelled(used, "taint", "HoldsData").Name)
	r.typesNext("GUIDED")
	n.offered(t, nil, used)
	r.typesNext("Bound", "Offered")

	lostPV := n.Cluster.Kubectl(t, "get", "pvc", "data-db-1", "-o", "jsonpath={.spec.volumeName}")
	r.env = append(r.env, "PV="+lostPV)
	lost := slices.IndexFunc(disks, func(d *guest.Disk) bool { return labelled(d, "health", "Healthy").Name == lostPV })
	r.typesNext(disks[lost].Serial)
	n.Unplug(t, disks[lost])
	missing := labelled(disks[lost], "health", "Missing")
	r.typesNext("Missing", "ReplaceDisk")
	r.typesNext("approve removal")
	r.typesNext()
	n.waitRecord(t, missing)
	r.typesNext(disks[lost].Serial, "Unwiped")
	disks[lost] = small(guest.NVMe("GUIDENEW"))
	n.Plug(t, disks[lost])
	n.offered(t, nil, disks[lost])

	r.typesNext()
	n.offered(t, nil, disks...)
	if len(r.blocks) > 0 {
		t.Errorf("%d blocks of the guide were not run", len(r.blocks))
	}
}
