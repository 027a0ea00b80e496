package pending

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// named is how many volumes of a group are shown.
const named = 3

// Reason is the most lasting of what keeps a volume from the claim.
type Reason string

// The reasons.
const (
	Fits      Reason = "Fits"
	Reading   Reason = "Reading"
	Wiping    Reason = "Wiping"
	Tainted   Reason = "Tainted"
	Released  Reason = "Released"
	Reserved  Reason = "Reserved"
	WrongNode Reason = "WrongNode"
	TooSmall  Reason = "TooSmall"
	Mismatch  Reason = "Mismatch"
	Taken     Reason = "Taken"
)

var hopefulFirst = []Reason{Fits, Reading, Wiping, Tainted, Released, Reserved, WrongNode, TooSmall, Mismatch, Taken}

// Group is the volumes that miss for one reason.
type Group struct {
	Reason Reason `json:"reason"`
	Count  int    `json:"count"`
	// Nearest has the first few. Volumes that are Taken are only counted.
	Nearest []Miss `json:"nearest,omitempty"`
}

// Miss is one volume, and all that keeps it from the claim.
type Miss struct {
	Name          string   `json:"name"`
	Node          string   `json:"node"`
	CapacityBytes int64    `json:"capacityBytes"`
	Why           []string `json:"why,omitempty"`
	// Until is when its read or wipe should end, if the agent has said.
	Until time.Time `json:"until,omitzero"`

	reason Reason
}

// add takes obstacles in order, the most lasting first.
func (m *Miss) add(reason Reason, format string, args ...any) {
	m.reason, m.Why = cmp.Or(m.reason, reason), append(m.Why, fmt.Sprintf(format, args...))
}

// nearer puts first the one with fewer obstacles, then the one that is ready sooner, then the larger.
func nearer(a, b Miss) int {
	never := time.Unix(1<<40, 0)
	return cmp.Or(len(a.Why)-len(b.Why), cmp.Or(a.Until, never).Compare(cmp.Or(b.Until, never)), cmp.Compare(b.CapacityBytes, a.CapacityBytes))
}

func (e *explanation) misses() (groups []Group) {
	barred, byReason := e.barrier(), map[Reason][]Miss{}
	for i := range e.Facts.Stock.Volumes {
		if v := &e.Facts.Stock.Volumes[i]; e.couldHave(v) {
			m := e.missOf(v, barred)
			byReason[m.reason] = append(byReason[m.reason], m)
		}
	}
	for _, reason := range hopefulFirst {
		all := byReason[reason]
		if len(all) == 0 {
			continue
		}
		group := Group{Reason: reason, Count: len(all)}
		if reason != Taken {
			slices.SortStableFunc(all, nearer)
			group.Nearest = all[:min(len(all), named)]
		}
		for _, m := range group.Nearest {
			for i, why := range m.Why {
				m.Why[i] = discovery.Printable(why)
			}
		}
		groups = append(groups, group)
	}
	return groups
}

// couldHave reports whether a volume is worth a look.
func (e *explanation) couldHave(v *volume.Volume) bool {
	switch wanted := e.Facts.Claim.Spec.VolumeName; {
	case v.Retired != nil:
		return false
	case wanted != "":
		return v.Name == wanted
	default:
		return v.Class == e.Claim.Class || e.isClaim(v.ReservedFor)
	}
}

func (e *explanation) missOf(v *volume.Volume, barred barrier) Miss {
	m := Miss{Name: v.Name, Node: v.Node, CapacityBytes: v.CapacityBytes}
	if v.Bound() {
		m.reason = Taken
		if e.isClaim(v.Claim) {
			m.reason = Fits // the PV is written before the claim
		}
		return m
	}
	claim, pv := e.Facts.Claim, e.Facts.Stock.PVs[v.Name]
	for _, why := range placement.Mismatches(claim, pv) {
		m.add(Mismatch, "%s", why)
	}
	if placement.TooSmall(claim, pv) {
		m.add(TooSmall, "it has %s, and the claim asks for %s", pv.Spec.Capacity.Storage(), e.Claim.Request)
	}
	if why := barred(v.Node, pv); why != "" {
		m.add(WrongNode, "the pod cannot run there: %s", why)
	}
	if v.ReservedFor != nil && !e.isClaim(v.ReservedFor) {
		m.add(Reserved, "it is kept for the claim %s", v.ReservedFor)
	}
	m.addState(v, pv)
	m.reason = cmp.Or(m.reason, Fits)
	return m
}

// addState tells what the agent has yet to do, or waits for.
func (m *Miss) addState(v *volume.Volume, pv *corev1.PersistentVolume) {
	// These are the taints that do not end with a read or a wipe.
	lasting := slices.DeleteFunc(slices.Clone(v.Taints), func(t marks.Taint) bool { return t == marks.HoldsData })
	status := strings.TrimSuffix(v.Status, ".")
	comesBack := v.Wipe != nil && !v.Wipe.Retire && v.Health != volume.Failed && !v.Cordoned
	atWork := len(lasting) == 0 && v.Paused == "" && v.Attention == ""
	switch {
	case atWork && v.Check != nil:
		m.addWork(Reading, "it is being read, to prove it clean", *v.Check)
	case atWork && comesBack:
		m.addWork(Wiping, "it is being wiped", v.Wipe.Progress)
	case len(v.Taints) > 0:
		m.add(Tainted, "it is tainted %s (%s)", v.Taints, status)
	case v.Claim != nil:
		m.add(Released, "it was released by %s (%s)", v.Claim, status)
	case pv.DeletionTimestamp != nil:
		m.add(Released, "its PV is being deleted")
	default:
		return
	}
	if v.Stale != "" {
		m.Why, m.Until = append(m.Why, "that may be stale, as "+v.Stale), time.Time{}
	}
}

func (m *Miss) addWork(reason Reason, what string, p volume.Progress) {
	m.add(reason, "%s", what)
	if p.SecondsLeft > 0 {
		m.Until = p.MovedAt.Add(time.Duration(p.SecondsLeft) * time.Second)
	}
}

// barrier says why the claim's pod could not use a PV on that node, or "".
type barrier func(node string, pv *corev1.PersistentVolume) string

func (e *explanation) barrier() barrier {
	f := e.Facts
	// Where the class binds at once, Kubernetes does not look at the pod.
	if e.pod == nil || !f.waitsForPod() || f.Stock.Nodes == nil {
		return func(string, *corev1.PersistentVolume) string { return "" }
	}
	neighbours := placement.Neighbours{Namespace: e.Claim.Namespace, Pods: f.Pods, Node: f.Stock.Node}
	pod := neighbours.Seek(e.pod.Name, e.pod.Rules)
	return func(name string, pv *corev1.PersistentVolume) string {
		node := f.Stock.Node(name)
		if why := pod.Barred(node); why != "" {
			return why
		}
		for _, other := range f.Others {
			if other.PV != nil && !placement.Reaches(node, other.PV) {
				return fmt.Sprintf("its other claim %s keeps it off %s", other.Name, name)
			}
		}
		if !placement.Reaches(node, pv) {
			return "the PV's node affinity does not match the labels of " + name
		}
		return ""
	}
}
