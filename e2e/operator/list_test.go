package operator

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/provisioner/plugin"
)

func TestListAndDescribe(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.Disk("free")
	n.Disk("held").Fill()
	failing := n.FaultyDisk("failing")
	n.Start()
	free, dirty, bound := settled(n.WaitOffered("free")), settled(n.WaitTainted("held", "HoldsData")), n.WaitOffered("failing")
	claim := bound.Bind(lab.Named("data"))
	createPod(t, n, podOn(claim, "db-0"))
	createPod(t, n, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "bystander"}})
	failing.Fail()
	bound.WaitEvent("DiskFailed")
	sh := shellFor(t, n, bound)

	var rows [][]string
	for line := range strings.Lines(sh.ok("list --node $NODE")) {
		rows = append(rows, strings.Fields(line))
	}
	if diff := cmp.Diff([][]string{
		{"NODE", "PV", "MODEL", "SERIAL", "SIZE", "HEALTH", "STATE", "CLAIM", "NEEDS"},
		{n.Name, bound.Name, "-", "-", "32Mi", "Failed", "Bound", n.Name + "/data", "ReplaceDisk"},
		{n.Name, free.Name, "-", "-", "32Mi", "Healthy", "Offered", "-", "-"},
		{n.Name, dirty.Name, "-", "-", "32Mi", "Healthy", "Tainted(HoldsData)", "-", "ApproveWipe"},
	}, rows); diff != "" {
		t.Errorf("the table (-want +got):\n%s", diff)
	}
	sh.ok("list --node $NODE -o wide", "SLOT", "STATUS", n.Path("held"), "it holds data")
	for filter, want := range map[string][]string{
		"--class $NODE":                               {bound.Name, free.Name, dirty.Name},
		"--node $NODE --attention":                    {bound.Name, dirty.Name},
		"--node $NODE --health failed,Missing":        {bound.Name},
		"--node $NODE -l diskwarden.io/state=Offered": {free.Name},
	} {
		if got := strings.Fields(sh.ok("list -o name " + filter)); !slices.Equal(got, want) {
			t.Errorf("list %s gives %v, want %v", filter, got, want)
		}
	}
	var fromYAML plugin.VolumeList
	scope.Must(t, yaml.UnmarshalStrict([]byte(sh.ok("list --node $NODE -l diskwarden.io/health=Healthy -o yaml")), &fromYAML))
	if diff := cmp.Diff(sh.list("--node $NODE --health Healthy"), fromYAML.Items); diff != "" || len(fromYAML.Items) != 2 {
		t.Errorf("YAML has %d items, and differs from JSON by:\n%s", len(fromYAML.Items), diff)
	}
	sh.ok("list --class nonesuch -o json", `"items": []`)
	sh.refused("list --health Sick", "use Healthy, Degraded")
	sh.refused("list -o xml", "use wide")
	sh.refused("list -l 'a in'", "not a label selector")

	said := sh.ok("describe $PV --context lab", "Node:", "Disk:", n.Path("failing"), "Claim:", n.Name+"/data", "Pods:", "db-0",
		"Failed", "Evidence:", "Events:", "DiskFailed", "replace "+bound.Name+" --context=lab")
	if strings.Contains(said, "bystander") {
		t.Error("describe names a pod that does not use the claim")
	}
	sh.ok("describe pv/"+free.Name, "Next: nothing to do")
}

func TestListAsksPageByPage(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.Filesystem)
	for i := range 7 {
		n.Tmpfs(fmt.Sprint(i))
	}
	n.Start()
	n.Until("all are offered", func() bool { return len(n.Offered()) == 7 })
	api := proxy.Start(t, n.Cluster.Config)
	sh := newShell(t, api.Config())
	pages := func(resource, limit string) int {
		return api.Count(func(r proxy.Request) bool {
			return strings.HasSuffix(r.Path, resource) && r.Query.Get("limit") == limit
		})
	}

	if got := len(sh.list("--chunk-size 2 --node " + n.Name)); got != 7 || pages("persistentvolumes", "2") < 4 {
		t.Errorf("%d volumes came in %d pages, want 7 in 4 or more", got, pages("persistentvolumes", "2"))
	}
	sh.ok("list")
	if pages("persistentvolumes", "500") == 0 || pages("nodes", "500") == 0 {
		t.Errorf("by default, the requests are %v", api.Requests())
	}
}

func TestTextFromDisksAndTenantsStaysText(t *testing.T) {
	t.Parallel()
	const hostile, escaped = "x\x1b[2J\r\n\t\u009b\u202ey", `x1b[2J`
	n := lab.NewNode(t, lab.Filesystem)
	scope.Must(t, os.WriteFile(filepath.Join(n.Tmpfs("a"), hostile), nil, 0o600))
	n.Tmpfs("b")
	n.Start()
	pv, bound := settled(n.WaitTainted("a", "HoldsData")), n.WaitOffered("b")
	pod := podOn(bound.Bind(), "tenant")
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "Thing", Name: hostile, UID: "1", Controller: new(true)}}
	createPod(t, n, pod)
	sh := shellFor(t, n, pv)
	check := func(args ...string) {
		t.Helper()
		for _, args := range args {
			said := sh.ok(args, escaped)
			if strings.ContainsFunc(said, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) || strings.Contains(said, `\u001b`) {
				t.Errorf("%s lets a control character through", args)
			}
		}
	}
	check("list --node $NODE -o wide", "describe $PV", "describe "+bound.Name)

	// No loop device has a model, and the agent escapes what it writes; so these are planted.
	n.Stop()
	quoted, err := json.Marshal(hostile)
	scope.Must(t, err)
	fill := strings.NewReplacer("TEXT", string(quoted)).Replace
	disks := fill(`[{"id": TEXT, "model": TEXT, "serial": TEXT, "slot": TEXT}]`)
	retired := fill(`[{"id": "1", "pv": TEXT, "class": TEXT, "path": TEXT, "health": TEXT, "sharedWith": [TEXT], "disks": `) + disks + `}]`
	patch := func(key, value string) string {
		encoded, err := json.Marshal(value)
		scope.Must(t, err)
		return fmt.Sprintf(`{"metadata": {"annotations": {"diskwarden.io/%s": %s}}}`, key, encoded)
	}
	for key, value := range map[string]string{"disks": disks, "evidence": fill(`[TEXT]`), "status": hostile, "located": hostile, "cordon": hostile} {
		pv.Patch(patch(key, value))
	}
	n.PatchNode(patch("retired", retired))
	check("list --node $NODE", "list --node $NODE -o wide", "list --node $NODE -o json", "list --node $NODE -o yaml",
		"describe $PV", "describe $PV -o json", "describe $NODE/1", "approve wipe $PV --dry-run", "locate $PV", "retire $NODE/1")
}

func TestWhoMayOnlyReadPVsStillSeesThem(t *testing.T) {
	t.Parallel()
	n, _, pv := held(t)
	n.Cluster.Kubectl(t, "create", "clusterrole", n.Name, "--verb=get,list", "--resource=persistentvolumes")
	n.Cluster.Kubectl(t, "create", "clusterrolebinding", n.Name, "--clusterrole="+n.Name, "--user="+n.Name)
	sh := newShell(t, n.Cluster.User(t, n.Name))
	sh.ok("list", "retired volumes are left out", pv.Name)
	sh.ok("describe "+pv.Name, "HoldsData", "Cannot read the events", "approve wipe")
	sh.refused("approve wipe --dry-run "+pv.Name, "cannot write diskwarden.io/approve-wipe", "forbidden")
}

func TestCompletionThroughKubectl(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.Disk("free")
	n.Disk("held").Fill()
	n.Start()
	free, dirty := n.WaitOffered("free"), n.WaitTainted("held", "HoldsData")
	sh := shellFor(t, n, nil)
	for _, line := range commands(t, "docs/plugin.md", "Completion") {
		sh.start(line).succeeds()
	}
	complete := func(words string, want ...string) string {
		t.Helper()
		return sh.start("kubectl __complete diskwarden " + words).succeeds(want...)
	}

	complete("approve ''", "removal", "reuse", "wipe")
	complete("describe ''", free.Name)
	complete("list --node ''", n.Name+"\n")
	complete("list --health ''", "Degraded")
	if offered := complete("approve wipe ''", dirty.Name); strings.Contains(offered, free.Name) {
		t.Error("a clean PV is suggested for a wipe")
	}
	sh.start(`ln -s "$(command -v kubectl-diskwarden)" kubectl_complete-diskwarden; ./kubectl_complete-diskwarden cor`).succeeds("cordon")
	sh.start("kubectl diskwarden completion bash | bash -n").succeeds()
}
