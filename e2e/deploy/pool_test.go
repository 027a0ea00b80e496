package deploy_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// Two pools have their disks in the same directory, and only one of them keeps data for a while.
func TestAClassTakesDisksOnlyOnTheNodesThatItSelects(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	scratch := "a-" + n.Name
	install(t, n, "", fmt.Sprintf(`classes:
  - {name: %[1]s, hostDir: %[3]s, volumeMode: Block, nodeSelector: {pool: scratch}, storageClass: {mountOptions: [noatime]}}
  - {name: %[2]s, hostDir: %[3]s, volumeMode: Block, nodeSelector: {pool: db}, labelsForPV: {cost: "0123456789"}, wipe: {delay: 1h}}`, scratch, n.Name, n.Dir))
	scan := func(env []string) *exec.Cmd {
		cmd := exec.Command(lab.AgentBinary(t), "scan", "--config-dir", n.ConfigDir, "--state-dir", n.StateDir)
		cmd.Env = env
		return cmd
	}
	scanSays := func(text string) bool {
		said, err := proc.Output(t.Context(), scan(n.Env))
		scope.Must(t, err)
		return strings.Contains(said, text)
	}
	const refusal = "nodeSelector or selectors admit it"
	d := n.Disk("a")
	n.Start()
	n.WaitReady()
	n.Holds(awhile, "a node of neither pool publishes nothing", func() bool { return len(n.PVs()) == 0 })
	want(t, "scan says why", scanSays(refusal), true)
	wantRefusal(t, scan([]string{}), "the Node's labels are needed: MY_NODE_NAME")

	n.PatchNode(`{"metadata":{"labels":{"pool":"db"}}}`)
	pv := n.WaitOffered("a")
	want(t, "its class", pv.Get().Spec.StorageClassName, n.Name)
	want(t, "its label", pv.Get().Labels["cost"], "0123456789")
	want(t, "scan refuses it", scanSays(refusal), false)
	claim := pv.Bind()
	d.Fill()

	n.PatchNode(`{"metadata":{"labels":{"pool":"scratch"}}}`)
	n.Disk("b")
	later := n.WaitOffered("b").Get()
	want(t, "the class of a later disk", later.Spec.StorageClassName, scratch)
	want(t, "the other class's label on it", later.Labels["cost"], "")
	want(t, "its mount options", fmt.Sprint(later.Spec.MountOptions), "[noatime]")
	claim.Release()
	n.Holds(lab.Settle, "the volume keeps the delay of its own class", func() bool { return d.Canaries() == d.Size() })
	pv.Approve(lab.Wipe)
	want(t, "the class of its successor", pv.WaitRecycled().Get().Spec.StorageClassName, scratch)
	want(t, "the bytes left", d.Canaries(), 0)
}
