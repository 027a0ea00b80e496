package e2e_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
)

func TestARetiredVolumeKeepsItsPVWhileTheNodeCouldNotListIt(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.Disk("listed")
	n.Disk("kept")
	n.Start()
	listed, kept := n.WaitOffered("listed"), n.WaitOffered("kept")
	isListed := func(pv *lab.PV) func() bool {
		return func() bool { return strings.Contains(n.Object().Annotations["diskwarden.io/retired"], pv.Name) }
	}
	n.PatchNode(fmt.Sprintf(`{"metadata":{"annotations":{"filler":%q}}}`, strings.Repeat("x", 230<<10)))
	listed.Approve(lab.Retire)
	n.Until("the first is listed", isListed(listed))

	n.Restart()
	kept.Approve(lab.Retire)
	kept.WaitStatus("has room for it")
	if pv := kept.Get(); kept.Taint() == "" || pv.DeletionTimestamp != nil {
		t.Fatalf("its PV guards nothing: %+v", pv)
	}
	kept.Delete()
	n.Restart()
	n.Holds(time.Second, "its deleted PV stays", kept.Exists)
	n.PatchNode(`{"metadata":{"annotations":{"filler":null}}}`)
	kept.WaitGone()
	n.Until("the second is listed", isListed(kept))
	n.Until("the first is still listed", isListed(listed))
}

func TestAnAgentThatIsUninstalledListsWhatItRetiredLast(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.Configure("health", "")
	n.Args = append(n.Args, "--discovery-period=1h") // a scan would list it too
	n.Disk("a")
	n.Start()
	pv := n.WaitOffered("a")
	n.PatchNode(`{"metadata":{"annotations":{"diskwarden.io/uninstalling":"true"}}}`)
	refusal := n.Proxy.Fail(proxy.WriteTo("/nodes/").Containing(pv.Name), http.StatusConflict)
	pv.Approve(lab.Retire)
	refusal.Wait()
	refusal.Release()
	n.Stop()
	if list := n.Object().Annotations["diskwarden.io/retired"]; !strings.Contains(list, pv.Name) {
		t.Errorf("uninstall would not guard it, as the Node lists %q", list)
	}
}

// Another finalizer draws out the moment between the agent's last write and the PV's end.
func TestAnAgentThatIsUninstalledListsAVolumeWhosePVIsStillLeaving(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.Disk("a")
	n.Start()
	pv := n.WaitOffered("a")
	pv.Patch(`{"metadata":{"finalizers":["diskwarden.io/wipe","example.com/slow"]}}`)
	pv.Approve(lab.Retire)
	pv.Wait("waits only for the other finalizer", func(pv *corev1.PersistentVolume) bool {
		return pv.DeletionTimestamp != nil && slices.Equal(pv.Finalizers, []string{"example.com/slow"})
	})
	n.PatchNode(`{"metadata":{"annotations":{"diskwarden.io/uninstalling":"true"}}}`)
	n.Stop()
	if list := n.Object().Annotations["diskwarden.io/retired"]; !strings.Contains(list, pv.Name) {
		t.Errorf("uninstall would not guard it: the Node lists %q", list)
	}
	pv.Patch(`{"metadata":{"finalizers":null}}`)
}
