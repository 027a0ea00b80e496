package lab

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// The agent's public names are spelt out here, so that a change breaks tests.
const (
	prefix         = "diskwarden.io/"
	taintNamespace = "diskwarden"
	taintPrefix    = "tainted_"
	doorPrefix     = "diskwarden."
)

const noFinalizers = `{"metadata":{"finalizers":null}}`

// Approval is an annotation by which an admin allows something.
type Approval string

// The approvals.
const (
	Wipe    Approval = prefix + "approve-wipe"
	Removal Approval = prefix + "approve-removal"
	Relink  Approval = prefix + "approve-relink"
	Reuse   Approval = prefix + "approve-reuse"
	Retire  Approval = prefix + "approve-retire"
)

// PV is one incarnation of a PersistentVolume: a successor of the same name is
// another PV. Every method reads live.
type PV struct {
	Name  string
	UID   types.UID
	Entry string // Its name in the discovery directory.
	Path  string // What a pod gets: the entry, or a door on it.

	class *Class
	t     scope.T
}

func (c *Class) handle(pv *corev1.PersistentVolume) *PV {
	handle := &PV{Name: pv.Name, UID: pv.UID, class: c, t: c.t}
	if pv.Spec.Local != nil {
		handle.Path = pv.Spec.Local.Path
		handle.Entry = c.EntryOf(pv)
	}
	return handle
}

// EntryOf is the name in the discovery directory that a local PV's path goes through.
func (c *Class) EntryOf(pv *corev1.PersistentVolume) string {
	entry, _, _ := strings.Cut(strings.TrimPrefix(pv.Spec.Local.Path, c.Dir+"/"), "/"+doorPrefix)
	return entry
}

func offered(pv *corev1.PersistentVolume) bool {
	return pv.Spec.ClaimRef == nil && pv.DeletionTimestamp == nil
}

func taint(pv *corev1.PersistentVolume) string {
	if ref := pv.Spec.ClaimRef; ref != nil && ref.Namespace == taintNamespace && ref.UID == "" {
		if reason, ok := strings.CutPrefix(ref.Name, taintPrefix); ok {
			return reason
		}
	}
	return ""
}

func beingRead(pv *corev1.PersistentVolume) bool {
	status := pv.Annotations[prefix+"status"]
	return strings.Contains(status, "are being checked") || strings.Contains(status, "has to be read in full")
}

func describe(pv *corev1.PersistentVolume) string {
	claim := "none"
	if ref := pv.Spec.ClaimRef; ref != nil {
		claim = ref.Namespace + "/" + ref.Name
	}
	return fmt.Sprintf("PV %s at %s is %s; claim %s; deleting %t; health %q; status %q", pv.Name, pv.Spec.Local.Path,
		pv.Status.Phase, claim, pv.DeletionTimestamp != nil, pv.Labels[prefix+"health"], pv.Annotations[prefix+"status"])
}

func (p *PV) lookup() *corev1.PersistentVolume {
	p.t.Helper()
	pv, err := p.class.Cluster.Client.CoreV1().PersistentVolumes().Get(p.t.Context(), p.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && pv.UID != p.UID {
		return nil
	}
	scope.Must(p.t, err)
	return pv
}

// Exists reports whether this incarnation is still there, if only Terminating.
func (p *PV) Exists() bool {
	p.t.Helper()
	return p.lookup() != nil
}

// Get returns the object, which must still exist.
func (p *PV) Get() *corev1.PersistentVolume {
	p.t.Helper()
	pv := p.lookup()
	if pv == nil {
		p.t.Fatalf("PV %s of entry %q is gone", p.Name, p.Entry)
	}
	return pv
}

// Offered reports whether a new claim could take it.
func (p *PV) Offered() bool {
	p.t.Helper()
	pv := p.lookup()
	return pv != nil && offered(pv)
}

// Taint is the reason in the agent's claimRef, or empty.
func (p *PV) Taint() string { p.t.Helper(); return taint(p.Get()) }

// Health is the value of the health label.
func (p *PV) Health() string { p.t.Helper(); return p.Get().Labels[prefix+"health"] }

// Status is the agent's status sentence.
func (p *PV) Status() string { p.t.Helper(); return p.Get().Annotations[prefix+"status"] }

// Events lists the events about this incarnation.
func (p *PV) Events() []corev1.Event { p.t.Helper(); return p.class.Events(p.UID) }

// Patch applies a JSON merge patch, as kubectl patch --type=merge does.
func (p *PV) Patch(patch string) {
	p.t.Helper()
	p.Get()
	scope.Must(p.t, p.patch(patch))
}

func (p *PV) patch(patch string) error {
	_, err := p.class.Cluster.Client.CoreV1().PersistentVolumes().Patch(p.t.Context(), p.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

// Annotate sets an annotation.
func (p *PV) Annotate(key, value string) {
	p.t.Helper()
	p.Patch(fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value))
}

// Unannotate removes an annotation.
func (p *PV) Unannotate(key string) {
	p.t.Helper()
	p.Patch(fmt.Sprintf(`{"metadata":{"annotations":{%q:null}}}`, key))
}

// Approve gives an approval, with the right UID.
func (p *PV) Approve(what Approval) { p.t.Helper(); p.Annotate(string(what), string(p.UID)) }

// SetPolicy changes the reclaim policy.
func (p *PV) SetPolicy(policy corev1.PersistentVolumeReclaimPolicy) {
	p.t.Helper()
	p.Patch(fmt.Sprintf(`{"spec":{"persistentVolumeReclaimPolicy":%q}}`, policy))
}

// ClearClaimRef re-opens the PV, as an admin would.
func (p *PV) ClearClaimRef() { p.t.Helper(); p.Patch(`{"spec":{"claimRef":null}}`) }

// Delete asks for deletion. Finalizers still hold.
func (p *PV) Delete() {
	p.t.Helper()
	scope.Must(p.t, p.class.Cluster.Client.CoreV1().PersistentVolumes().Delete(p.t.Context(), p.Name,
		*metav1.NewPreconditionDeleteOptions(string(p.UID))))
}

// ForceDelete deletes the PV and strips its finalizers.
func (p *PV) ForceDelete() {
	p.t.Helper()
	p.Delete()
	// With the UID in it, the patch is refused on a successor.
	if err := p.patch(fmt.Sprintf(`{"metadata":{"uid":%q,"finalizers":null}}`, p.UID)); err != nil && p.Exists() {
		p.t.Fatalf("strip the finalizers of %s: %v", p.Name, err)
	}
}

// Wait waits until the object satisfies cond: Wait("is resized", ...).
func (p *PV) Wait(state string, cond func(*corev1.PersistentVolume) bool) {
	p.t.Helper()
	p.class.Until(fmt.Sprintf("the PV of entry %q %s", p.Entry, state), func() bool {
		p.t.Helper()
		return cond(p.Get())
	})
}

// WaitOffered waits until a claim could take this very incarnation.
func (p *PV) WaitOffered() { p.t.Helper(); p.Wait("is offered", offered) }

// WaitSettled waits for the agent's last write to an unbound PV. One that is
// offered gets a second, two seconds after the first.
func (p *PV) WaitSettled() {
	p.t.Helper()
	p.Wait("is settled", func(pv *corev1.PersistentVolume) bool {
		return strings.Contains(pv.Annotations[prefix+"lineage"], string(p.UID)) && (!offered(pv) || pv.Annotations[prefix+"offered-at"] != "")
	})
}

// WaitPhase waits for a phase, such as Released.
func (p *PV) WaitPhase(phase corev1.PersistentVolumePhase) {
	p.t.Helper()
	p.Wait("is "+string(phase), func(pv *corev1.PersistentVolume) bool { return pv.Status.Phase == phase })
}

// WaitTaint waits for a taint, such as DiskFailed.
func (p *PV) WaitTaint(reason string) {
	p.t.Helper()
	p.Wait("is tainted "+reason, func(pv *corev1.PersistentVolume) bool { return taint(pv) == reason })
}

// WaitHealth waits for a value of the health label.
func (p *PV) WaitHealth(health string) {
	p.t.Helper()
	p.Wait("is labelled "+health, func(pv *corev1.PersistentVolume) bool { return pv.Labels[prefix+"health"] == health })
}

// WaitStatus waits until the status sentence contains text.
func (p *PV) WaitStatus(text string) {
	p.t.Helper()
	p.Wait(fmt.Sprintf("says %q", text), func(pv *corev1.PersistentVolume) bool {
		return strings.Contains(pv.Annotations[prefix+"status"], text)
	})
}

// WaitEvent waits for an event whose "Type Reason Message" contains text.
func (p *PV) WaitEvent(text string) corev1.Event { p.t.Helper(); return p.class.waitEvent(p.UID, text) }

// WaitGone waits until this incarnation is removed.
func (p *PV) WaitGone() {
	p.t.Helper()
	p.class.Until(fmt.Sprintf("the PV of entry %q is gone", p.Entry), func() bool { return !p.Exists() })
}

// WaitRecycled waits until a successor is offered, and returns it.
func (p *PV) WaitRecycled() *PV {
	p.t.Helper()
	return p.class.waitFor(p.Entry, "is offered under a new PV", func(pv *corev1.PersistentVolume) bool {
		return pv.UID != p.UID && offered(pv)
	})
}
