// Package diskrecord owns the DiskRecord: the lasting account of a volume that
// has left service. The agent and the controller create records, and the plugin
// reads and prunes them. Nobody edits one. It builds on any system.
package diskrecord

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// The names under which the API server serves records. The CRD is
// deploy/chart/files/diskrecords.yaml.
const (
	APIVersion = "diskwarden.io/v1"
	Kind       = "DiskRecord"
)

// DiskRecord is the object in the API. Its JSON form is public: docs/records.md.
type DiskRecord struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec `json:"spec"`
}

// Spec is all that a record says.
type Spec struct {
	Outcome Outcome `json:"outcome"`
	Reason  Reason  `json:"reason"`
	Node    string  `json:"node"`
	// Disks is empty for a volume with no disk below it, or whose disk was never seen.
	Disks  []Disk `json:"disks,omitempty"`
	Volume Volume `json:"volume"`
	// Claim is the last one that is known to have had the volume.
	Claim    Claim    `json:"claim,omitzero"`
	Wipe     Wipe     `json:"wipe,omitzero"`
	Health   Health   `json:"health,omitzero"`
	Approval Approval `json:"approval,omitzero"`
	// LeftAt is when the volume left service, which may be long before the
	// record reached the API server.
	LeftAt time.Time `json:"leftAt"`
	Writer Writer    `json:"writer"`
}

// Reason is how the volume left service.
type Reason string

// The reasons.
const (
	Retired     Reason = "Retired"
	DiskGone    Reason = "DiskGone"
	NodeDeleted Reason = "NodeDeleted"
)

// Disk is one physical disk below the volume.
type Disk struct {
	ID        string `json:"id"`
	Model     string `json:"model,omitempty"`
	Serial    string `json:"serial,omitempty"`
	Firmware  string `json:"firmware,omitempty"`
	SizeBytes int64  `json:"sizeBytes"`
	Slot      string `json:"slot,omitempty"`
}

// Volume is the volume's last PV.
type Volume struct {
	Name          string    `json:"name"`
	UID           types.UID `json:"uid"`
	Class         string    `json:"class,omitempty"`
	Path          string    `json:"path,omitempty"`
	CapacityBytes int64     `json:"capacityBytes"`
}

// Claim is a PersistentVolumeClaim.
type Claim struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid,omitempty"`
}

// String is namespace/name, or "" for no claim.
func (c Claim) String() string {
	if c.Name == "" {
		return ""
	}
	return c.Namespace + "/" + c.Name
}

// Wipe is what the cleaner reported. Package cleaner builds only on Linux, so
// its Level and Verify are strings here.
type Wipe struct {
	ID            marks.WipeID `json:"id"`
	Method        string       `json:"method"`
	Level         string       `json:"level"`
	Verify        string       `json:"verify"`
	BytesWiped    int64        `json:"bytesWiped"`
	BytesVerified int64        `json:"bytesVerified"`
	Files         int64        `json:"files,omitempty"`
	Remains       string       `json:"remains,omitempty"`
	Unchecked     string       `json:"unchecked,omitempty"`
	Began         time.Time    `json:"began,omitzero"`
	Finished      time.Time    `json:"finished"`
	// WholeDisk says that this wipe, with those of the disks' other volumes, sanitized all of every disk.
	WholeDisk bool `json:"wholeDisk,omitempty"`
}

// Health is the last verdict, and the sentences behind it.
type Health struct {
	State    string   `json:"state"`
	Evidence []string `json:"evidence,omitempty"`
}

// Approval is the authority by which the volume left.
type Approval struct {
	Cause marks.Cause `json:"cause"`
	// By is the approver's name, or Unnamed. It is empty where no person approved.
	By string `json:"by,omitempty"`
}

// Unnamed stands for the approver of an approval that came with no name.
const Unnamed = "(not named)"

// Writer is the program that made the record.
type Writer struct {
	Component Component `json:"component"`
	Version   string    `json:"version,omitempty"`
}

// Component is a part of diskwarden that writes records.
type Component string

// The components.
const (
	Agent      Component = "agent"
	Controller Component = "controller"
)

// Describe fills in what a PV says of its volume. The caller adds the outcome
// and the rest of what only it knows.
func Describe(pv *corev1.PersistentVolume, node string, leftAt time.Time) Spec {
	s := Spec{
		Node: node, LeftAt: leftAt.UTC().Truncate(time.Second),
		Volume: Volume{Name: pv.Name, UID: pv.UID, Class: pv.Spec.StorageClassName, CapacityBytes: pv.Spec.Capacity.Storage().Value()},
		Health: Health{State: pv.Labels[marks.LabelHealth], Evidence: marks.JSON[[]string](pv, marks.AnnEvidence)},
	}
	if pv.Spec.Local != nil {
		s.Volume.Path = string(marks.PathOf(pv))
	}
	for _, d := range marks.JSON[[]marks.Disk](pv, marks.AnnDisks) {
		s.Disks = append(s.Disks, Disk{ID: d.ID, Model: d.Model, Serial: d.Serial, Firmware: d.Firmware, SizeBytes: d.Size, Slot: d.Slot})
	}
	if ref := pv.Spec.ClaimRef; marks.BindingOf(pv) != marks.Unbound {
		s.Claim = Claim{Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}
	}
	return s
}

// Name is the same for every attempt to store the record, so that a repeat
// makes no twin. It ends in the node's name, by which the admission policy keeps
// one node from taking the names of another. The outcome is part of it because
// the controller and an agent that comes back may each write a record.
func (s Spec) Name() string {
	name := string(s.Volume.UID) + "-" + strings.ToLower(string(s.Outcome))
	if full := name + "." + s.Node; len(validation.IsDNS1123Subdomain(full)) == 0 {
		return full
	}
	return name
}

// New wraps a Spec for the API server.
func New(s Spec) DiskRecord {
	return DiskRecord{
		TypeMeta:   metav1.TypeMeta{APIVersion: APIVersion, Kind: Kind},
		ObjectMeta: metav1.ObjectMeta{Name: s.Name(), Labels: map[string]string{marks.LabelNode: marks.LabelValue(marks.NodeLabel(s.Node))}},
		Spec:       s,
	}
}

// ReasonLeftUnwiped is that of the Warning event which goes with the outcome Unwiped.
const ReasonLeftUnwiped = "DataLeftUnwiped"
