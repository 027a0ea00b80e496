package marks

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

// Disk describes one physical disk below a volume, for people.
type Disk struct {
	// ID is the value of the label "disk" on its metrics.
	ID        string              `json:"id"`
	Model     string              `json:"model,omitempty"`
	Serial    string              `json:"serial,omitempty"`
	Size      int64               `json:"size"`
	Transport discovery.Transport `json:"transport,omitempty"`
	Slot      string              `json:"slot,omitempty"`
	Firmware  string              `json:"firmware,omitempty"`
	Vitals    Vitals              `json:"vitals,omitzero"`
	// OtherNamespaces counts those that are on the same NVMe drive.
	OtherNamespaces int `json:"otherNamespaces,omitempty"`
	// Faulty marks the disks that are to blame, on a volume that has several.
	Faulty bool `json:"faulty,omitempty"`
}

// Blamed reports whether the disk is marked as Faulty.
func (d Disk) Blamed() bool { return d.Faulty }

// AtFault gives the disks that are to blame, or all if none is marked. It also
// takes the plugin's form of a disk.
func AtFault[D interface{ Blamed() bool }](disks []D) []D {
	if faulty := slices.DeleteFunc(slices.Clone(disks), func(d D) bool { return !d.Blamed() }); len(faulty) > 0 {
		return faulty
	}
	return disks
}

// Cause is the authority for a wipe.
type Cause string

// The causes.
const (
	CauseReleased     Cause = "Released"
	CauseApproved     Cause = "ApproveWipe"
	CauseRetire       Cause = "ApproveRetire"
	CauseExistingData Cause = "ExistingData"
	CauseCondemned    Cause = "RetireAfter"
	// CauseStripe passes the wipe that a broken stripe was owed on to its disks.
	CauseStripe Cause = "BrokenStripe"
	// CauseBurnIn tests a new device, and writes to it only if it is blank.
	CauseBurnIn Cause = "BurnIn"
)

// The causes that only a DiskRecord has. All but the first end a PV with no wipe.
const (
	CauseRetireOnRelease Cause = "RetireOnRelease"
	CauseRemoval         Cause = "ApproveRemoval"
	CauseAbsent          Cause = "ConfirmedAbsence"
	CauseDeleted         Cause = "PVDeleted"
)

// WipeID names one decision to wipe.
type WipeID string

// Intent records a decision to wipe, and the facts that it rests on. It is
// void once any of them changes.
type Intent struct {
	ID    WipeID `json:"id"`
	Cause Cause  `json:"cause"`
	// Retire says that the volume is not to be offered again.
	Retire bool      `json:"retire,omitempty"`
	PVUID  types.UID `json:"pvUID"`
	// Claim is namespace/name; it and ClaimUID are empty for an unbound PV.
	Claim    string                               `json:"claim,omitempty"`
	ClaimUID types.UID                            `json:"claimUID,omitempty"`
	Policy   corev1.PersistentVolumeReclaimPolicy `json:"policy"`
	// PhaseSince is the PV's lastPhaseTransitionTime, in Unix seconds.
	PhaseSince int64 `json:"phaseSince,omitempty"`
	// Stopped is set on the PV's copy of a void intent while its last write ends. No ledger
	// has such an intent, so not even a restored one makes it hold again.
	Stopped bool `json:"stopped,omitempty"`
}

// Stopping is the intent once it is void.
func (i Intent) Stopping() Intent {
	i.Stopped = true
	return i
}

// Retiring is the intent once a retirement has joined it.
func (i Intent) Retiring() Intent {
	i.Retire = true
	return i
}

// Continues reports whether i is the earlier intent, which a retirement may have joined.
func (i Intent) Continues(earlier Intent) bool { return i == earlier || i == earlier.Retiring() }

// Progress is how far a running wipe has come.
type Progress struct {
	Step string `json:"step"`
	// Done and Total are bytes over all steps. Total is 0 if unknown.
	Done           int64     `json:"done"`
	Total          int64     `json:"total"`
	Files          int64     `json:"files,omitempty"`
	BytesPerSecond int64     `json:"bytesPerSecond"`
	SecondsLeft    int64     `json:"secondsLeft,omitempty"`
	At             time.Time `json:"at"`
}

// Retired is a wiped volume that is no longer offered. It says enough of its
// last PV for one to be made again.
type Retired struct {
	// ID is what AnnUnretire takes.
	ID       string                      `json:"id"`
	PV       string                      `json:"pv"`
	PVUID    types.UID                   `json:"pvUID"`
	Class    string                      `json:"class"`
	Path     string                      `json:"path"`
	Mode     corev1.PersistentVolumeMode `json:"mode"`
	Capacity resource.Quantity           `json:"capacity"`
	// FSType, AccessModes and Labels are the PV's, less our own labels.
	FSType      *string                             `json:"fsType,omitempty"`
	AccessModes []corev1.PersistentVolumeAccessMode `json:"accessModes,omitempty"`
	Labels      map[string]string                   `json:"labels,omitempty"`
	// Owner is the PV's provisioned-by.
	Owner    string             `json:"owner"`
	Identity discovery.Identity `json:"identity"`
	Disks    []Disk             `json:"disks,omitempty"`
	Health   string             `json:"health"`
	At       time.Time          `json:"at"`
	// Remains says where copies of the data may have stayed after its wipe.
	Remains string `json:"remains,omitempty"`
	// SafeToPull is set once verified wipes have sanitized the whole of its disks. Until
	// then SharedWith says what is left on them.
	SafeToPull bool     `json:"safeToPull"`
	SharedWith []string `json:"sharedWith,omitempty"`
	// ToErase has the IDs of the disks that AnnErase would erase, once no other volume is
	// left on them. InUse says that the node has yet to let go of them.
	ToErase []string `json:"toErase,omitempty"`
	InUse   bool     `json:"inUse,omitempty"`
	// Located answers AnnLocateRetired with a sentence.
	Located string `json:"located,omitempty"`
}

// Value is the type of an annotation that holds JSON.
type Value interface {
	discovery.Identity | []Disk | []string | *Intent | *Progress | *Lineage | *Move | *CopyOrder | *CopyReport | *layout.Layout | *corev1.ObjectReference | *corev1.VolumeNodeAffinity
}

// JSON decodes an annotation. One that is absent or damaged gives the zero value.
func JSON[V Value](object metav1.Object, key string) V {
	var zero V
	text := object.GetAnnotations()[key]
	if text == "" {
		return zero
	}
	var value V // declared late, as it is allocated
	if json.Unmarshal([]byte(text), &value) != nil {
		return zero
	}
	return value
}

// SetJSON encodes an annotation, and removes it for an empty value.
func SetJSON[V Value](object metav1.Object, key string, value V) {
	encoded, _ := json.Marshal(value) // every Value can be encoded
	text := string(encoded)
	if text == "null" || text == "[]" || text == "{}" {
		text = ""
	}
	SetAnnotation(object, key, text)
}

// SetAnnotation sets an annotation, and removes it for an empty value.
func SetAnnotation(object metav1.Object, key, value string) {
	object.SetAnnotations(withEntry(object.GetAnnotations(), key, value))
}

// StateOf is the agent's last word on the PV.
func StateOf(pv *corev1.PersistentVolume) State { return State(pv.Labels[LabelState]) }

// SetLabel sets a label, and removes it for an empty value.
func SetLabel(object metav1.Object, key, value string) {
	object.SetLabels(withEntry(object.GetLabels(), key, value))
}

func withEntry(entries map[string]string, key, value string) map[string]string {
	switch {
	case value == "":
		delete(entries, key)
	case entries == nil:
		return map[string]string{key: value}
	default:
		entries[key] = value
	}
	return entries
}
