package move

import (
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Actor is who moves a replica.
type Actor string

// The actors.
const (
	ByPlugin     Actor = "replace"
	ByController Actor = "controller"
)

// Mark says that a replica is giving up one claim. It holds all that is needed
// to see that through after a crash.
type Mark struct {
	By        Actor     `json:"by"`
	Namespace string    `json:"namespace"`
	Claim     string    `json:"claim"`
	ClaimUID  types.UID `json:"claimUID"`
	Replica   Replica   `json:"replica,omitzero"`
	// At is when the mover last wrote the mark.
	At time.Time `json:"at,omitzero"`
	// Spare is the free PV that the move counts on, so that no other does. The
	// scheduler may choose another. It is empty if there was none.
	Spare string `json:"spare,omitempty"`
	// HandOff says that the replica's owner, or a person, is to delete the claim.
	HandOff bool `json:"handOff,omitempty"`
	// WholeNode says that the replica leaves its node, with all of its local claims.
	WholeNode bool `json:"wholeNode,omitempty"`
	// Copy is set if the replica takes its data along.
	Copy *Copy `json:"copy,omitempty"`
}

// Replica is a pod, and the workload that owns it. Where no workload would make
// another pod, Kind is empty.
type Replica struct {
	Pod        string    `json:"pod,omitempty"`
	APIVersion string    `json:"apiVersion,omitempty"`
	Kind       string    `json:"kind,omitempty"`
	Workload   string    `json:"workload,omitempty"`
	UID        types.UID `json:"uid,omitempty"`
	// Peers are the workload's other pods, where the successor may get a new name.
	Peers []string `json:"peers,omitempty"`
}

// MarkOf gives the move that is under way for pv's present claim, or nil. A copy counts
// whatever the claim, since one that goes back gives the PV to a new one.
func MarkOf(pv *corev1.PersistentVolume) *Mark {
	mark := markOn(pv)
	if mark == nil || !marks.Moving(pv) && !mark.Copy.isOff(pv) {
		return nil
	}
	return mark
}

// markOn also finds a mark that has outlasted its claimRef.
func markOn(pv *corev1.PersistentVolume) *Mark {
	var mark *Mark
	if json.Unmarshal([]byte(pv.Annotations[marks.AnnMoving]), &mark) != nil {
		return nil
	}
	return mark
}

// JSON is the value of marks.AnnMoving.
func (m Mark) JSON() string {
	text, _ := json.Marshal(m) // a Mark can always be encoded
	return string(text)
}
