// Package volume owns the plugin's picture of a volume: its public JSON form,
// which approvals can apply to it, and what to do next. It makes no API calls.
//
// All text is made printable on the way in, so that no output has to remember.
package volume

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Health is the agent's verdict.
type Health = marks.Health

// The verdicts.
const (
	Healthy  = marks.Healthy
	Degraded = marks.Degraded
	Failed   = marks.Failed
	Missing  = marks.Missing
	Unknown  = marks.Unknown
)

// Healths lists every verdict.
func Healths() []Health { return []Health{Healthy, Degraded, Failed, Missing, Unknown} }

// A retired volume has no PV to carry a state or a call for attention.
const (
	StateRetired marks.State     = "Retired"
	NeedsPulling marks.Attention = "PullDisk"
	NeedsErasing marks.Attention = "EraseDisk"
)

// Volume is a PV of diskwarden's, or a retired volume that is still on its
// node. Its JSON form is public: docs/plugin.md.
type Volume struct {
	Name          string                               `json:"name"`
	UID           types.UID                            `json:"uid"`
	Node          string                               `json:"node"`
	Class         string                               `json:"class"`
	Path          string                               `json:"path"`
	Entry         string                               `json:"entry"`
	Mode          corev1.PersistentVolumeMode          `json:"mode"`
	CapacityBytes int64                                `json:"capacityBytes"`
	Phase         corev1.PersistentVolumePhase         `json:"phase,omitempty"`
	ReclaimPolicy corev1.PersistentVolumeReclaimPolicy `json:"reclaimPolicy,omitempty"`
	Health        Health                               `json:"health"`
	Evidence      []string                             `json:"evidence,omitempty"`
	State         marks.State                          `json:"state"`
	Taints        marks.Taints                         `json:"taints,omitempty"`
	Attention     marks.Attention                      `json:"attention,omitempty"`
	Status        string                               `json:"status"`
	Cordoned      bool                                 `json:"cordoned"`
	CordonReason  string                               `json:"cordonReason,omitempty"`
	Approvals     []marks.Approval                     `json:"approvals,omitempty"`
	Located       string                               `json:"located,omitempty"`
	Disks         []Disk                               `json:"disks"`
	Claim         *Claim                               `json:"claim,omitempty"`
	ReservedFor   *Claim                               `json:"reservedFor,omitempty"`
	Paused        string                               `json:"paused,omitempty"`
	WipeAt        time.Time                            `json:"wipeAt,omitzero"`
	PartlyWiped   bool                                 `json:"partlyWiped,omitempty"`
	Wipe          *Wipe                                `json:"wipe,omitempty"`
	Check         *Progress                            `json:"check,omitempty"`
	Retired       *Retired                             `json:"retired,omitempty"`

	// Prepared is what the agent built the volume from its disks with.
	Prepared layout.Shape `json:"prepared,omitzero"`

	RetireOnRelease bool `json:"retireOnRelease,omitempty"`
	// WholeDisk says that the PV exists only so that a retired volume's disk can be erased.
	WholeDisk bool `json:"wholeDisk,omitempty"`
	// Stale is why the agent's marks may be out of date.
	Stale    string `json:"stale,omitempty"`
	NodeGone bool   `json:"nodeGone,omitempty"`
	NodeDown bool   `json:"nodeDown,omitempty"`
	// Move is its replica's, until that has ended.
	Move *Move `json:"move,omitempty"`
	// ClaimInDoubt says that the last claim need not be the one whose data this is.
	ClaimInDoubt bool `json:"claimInDoubt,omitempty"`
}

// Disk is one physical disk below a volume.
type Disk struct {
	ID        string        `json:"id"`
	Model     string        `json:"model,omitempty"`
	Serial    string        `json:"serial,omitempty"`
	SizeBytes int64         `json:"sizeBytes"`
	Transport Transport     `json:"transport,omitempty"`
	Slot      string        `json:"slot,omitempty"`
	Firmware  string        `json:"firmware,omitempty"`
	Vitals    *marks.Vitals `json:"vitals,omitempty"`
	// Faulty marks the disks that are to blame, on a volume that has several.
	Faulty bool `json:"faulty,omitempty"`
}

// Blamed reports whether the disk is marked as Faulty.
func (d Disk) Blamed() bool { return d.Faulty }

// Transport is how a disk is attached. A reader must expect new values.
type Transport string

// Claim is the PVC that has the volume, or had it last.
type Claim struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Released  bool   `json:"released"`
}

func (c Claim) String() string { return c.Namespace + "/" + c.Name }

// Wipe is a wipe that was ordered and has not ended.
type Wipe struct {
	ID     marks.WipeID `json:"id"`
	Cause  marks.Cause  `json:"cause"`
	Retire bool         `json:"retire"`
	Progress
}

// Progress is how far a wipe, or the full read of a volume, has come.
type Progress struct {
	Step           string    `json:"step,omitempty"`
	DoneBytes      int64     `json:"doneBytes"`
	TotalBytes     int64     `json:"totalBytes"`
	Files          int64     `json:"files,omitempty"`
	BytesPerSecond int64     `json:"bytesPerSecond"`
	SecondsLeft    int64     `json:"secondsLeft,omitempty"`
	MovedAt        time.Time `json:"movedAt,omitzero"`
}

// Retired is what is known of a retirement.
type Retired struct {
	ID         string    `json:"id"`
	At         time.Time `json:"at"`
	SafeToPull bool      `json:"safeToPull"`
	SharedWith []string  `json:"sharedWith,omitempty"`
	ToErase    []string  `json:"toErase,omitempty"`
	InUse      bool      `json:"inUse,omitempty"`
}

func text[S ~string](s S) S { return S(discovery.Printable(string(s))) }

func texts[L ~[]S, S ~string](list L) (safe L) {
	for _, s := range list {
		safe = append(safe, text(s))
	}
	return safe
}

// FromPV reads what the agent has written on pv.
func FromPV(pv *corev1.PersistentVolume) Volume {
	v := Volume{
		Name: pv.Name, UID: pv.UID, Node: text(marks.NodeOf(pv)), Class: text(pv.Spec.StorageClassName),
		Mode: corev1.PersistentVolumeFilesystem, CapacityBytes: pv.Spec.Capacity.Storage().Value(),
		Phase: text(pv.Status.Phase), ReclaimPolicy: pv.Spec.PersistentVolumeReclaimPolicy,
		Health: marks.HealthOf(pv), Evidence: texts(marks.JSON[[]string](pv, marks.AnnEvidence)),
		State: marks.StateOf(pv), Taints: texts(marks.TaintsOf(pv)),
		Attention: marks.Attention(pv.Labels[marks.LabelAttention]), Status: text(pv.Annotations[marks.AnnStatus]),
		CordonReason: text(pv.Annotations[marks.AnnCordon]), Located: text(pv.Annotations[marks.AnnLocated]),
		Disks: disksOf(marks.JSON[[]marks.Disk](pv, marks.AnnDisks)),
	}
	progress := ProgressOf(pv)
	if intent := marks.JSON[*marks.Intent](pv, marks.AnnWiping); intent != nil {
		v.Wipe = &Wipe{ID: text(intent.ID), Cause: text(intent.Cause), Retire: intent.Retire, Progress: progress}
	} else if progress.TotalBytes > 0 && len(v.Taints) > 0 {
		v.Check = &progress
	}
	if l := marks.JSON[*layout.Layout](pv, marks.AnnLayout); l != nil {
		v.Prepared = l.Shape
	}
	v.RetireOnRelease, v.Move = marks.RetiresOnRelease(pv), moveOf(pv)
	_, v.WholeDisk = pv.Annotations[marks.AnnWholeDisk]
	_, v.Cordoned = pv.Annotations[marks.AnnCordon]
	if pv.Spec.Local != nil {
		v.Path, v.Entry = text(pv.Spec.Local.Path), text(string(marks.PathOf(pv)))
	}
	if pv.Spec.VolumeMode != nil {
		v.Mode = *pv.Spec.VolumeMode
	}
	if binding, ref := marks.BindingOf(pv), pv.Spec.ClaimRef; binding != marks.Unbound {
		v.Claim = &Claim{Namespace: text(ref.Namespace), Name: text(ref.Name), Released: binding == marks.Released}
	}
	if ref := marks.ReservationOf(pv); ref != nil {
		v.ReservedFor = &Claim{Namespace: text(ref.Namespace), Name: text(ref.Name)}
	}
	v.Paused, v.PartlyWiped = text(pv.Annotations[marks.AnnPaused]), pv.Annotations[marks.AnnPartlyWiped] != ""
	if v.Claim != nil && v.Claim.Released {
		v.WipeAt = marks.WipeAt(pv)
	}
	v.ClaimInDoubt = claimInDoubt(pv)
	// The claimRef is the truth even while the agent is down and its label old.
	if v.Bound() {
		v.State = marks.StateBound
	}
	if given := marks.Given(pv); len(given) > 0 {
		v.Approvals = given
	}
	return v
}

// ProgressOf is what the agent last showed of its work on pv.
func ProgressOf(pv *corev1.PersistentVolume) Progress {
	p := cmp.Or(marks.JSON[*marks.Progress](pv, marks.AnnProgress), &marks.Progress{})
	return Progress{Step: text(p.Step), DoneBytes: p.Done, TotalBytes: p.Total, Files: p.Files, BytesPerSecond: p.BytesPerSecond, SecondsLeft: p.SecondsLeft, MovedAt: p.At}
}

func disksOf(stored []marks.Disk) []Disk {
	disks := make([]Disk, len(stored))
	for i, d := range stored {
		disks[i] = Disk{ID: text(d.ID), Model: text(d.Model), Serial: text(d.Serial), SizeBytes: d.Size, Transport: Transport(text(d.Transport)), Slot: text(d.Slot)}
		disks[i].Firmware, disks[i].Vitals, disks[i].Faulty = text(d.Firmware), vitalsOf(d.Vitals), d.Faulty
	}
	return disks
}

// FromRetired reads one entry of a Node's list.
func FromRetired(node string, r marks.Retired) Volume {
	v := Volume{
		Name: text(r.PV), UID: text(r.PVUID), Node: node, Class: text(r.Class), Path: text(r.Path), Entry: text(r.Path), Mode: text(r.Mode),
		CapacityBytes: r.Capacity.Value(), Health: cmp.Or(text(Health(r.Health)), Unknown), State: StateRetired,
		Status: "Wiped, verified and retired; its disk is not safe to pull yet.", Located: text(r.Located), Disks: disksOf(r.Disks),
		Retired: &Retired{ID: text(r.ID), At: r.At, SafeToPull: r.SafeToPull, SharedWith: texts(r.SharedWith), ToErase: texts(r.ToErase), InUse: r.InUse},
	}
	switch {
	case len(v.Disks) == 0:
		v.Status = "Wiped, verified and retired; there is no disk below it to pull."
	case r.SafeToPull:
		v.Attention, v.Status = NeedsPulling, "Wiped, verified and retired; its disk is safe to pull."
	case len(r.ToErase) > 0:
		v.Attention, v.Status = NeedsErasing, "Retired, but its wipe did not sanitize the whole of its disk, which is not safe to pull yet."
	}
	return v
}

// RetiredLabels is what a selector sees of a retired volume.
func (v Volume) RetiredLabels() labels.Set {
	set := labels.Set{marks.LabelNode: marks.NodeLabel(v.Node), marks.LabelHealth: string(v.Health), marks.LabelState: string(v.State)}
	if v.Attention != "" {
		set[marks.LabelAttention] = string(v.Attention)
	}
	if len(v.Disks) > 0 && v.Disks[0].Model != "" {
		set[marks.LabelModel] = marks.LabelValue(v.Disks[0].Model)
	}
	return set
}

// Ref names the volume on a command line. A retired volume goes by its ID,
// since the next disk at its path inherits its PV's name.
func (v Volume) Ref() string {
	if v.Retired != nil {
		return v.Node + "/" + v.Retired.ID
	}
	return v.Name
}

// Bound reports whether a claim has the volume now.
func (v Volume) Bound() bool { return v.Claim != nil && !v.Claim.Released }

// AwaitsWipe reports whether only a delay or a pause keeps a released volume's data.
func (v Volume) AwaitsWipe() bool {
	intact := v.Claim != nil && v.Claim.Released && !v.PartlyWiped
	return intact && (!v.WipeAt.IsZero() || v.Paused != "")
}

// Approved reports whether the approval waits on the PV for the agent.
func (v Volume) Approved(a marks.Approval) bool { return slices.Contains(v.Approvals, a) }

// SharesDisk reports whether both lie, at least in part, on one disk.
func (v Volume) SharesDisk(o Volume) bool {
	return v.Node == o.Node && slices.ContainsFunc(v.Disks, func(d Disk) bool {
		return slices.ContainsFunc(o.Disks, func(other Disk) bool { return other.ID == d.ID })
	})
}
