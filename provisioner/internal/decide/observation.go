// Package decide owns the decision table: one pure function from what is
// known of a volume to the next step and its reason. It reads no clock, disk
// or API server, and words nothing: a reason is a code, which package status
// turns into a sentence.
//
// Three tables hold the first two promises. Package usage says when a volume may be
// offered, and package tenancy whose data it holds. table.go says when one is wiped: only
// under an intent that the PV and the ledger both hold, and while every fact in it is true.
package decide

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare/rules"
	"github.com/diskwarden/diskwarden/provisioner/internal/schedule"
	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
)

// Observation is everything that one decision rests on.
type Observation struct {
	Now    time.Time
	Uptime discovery.Uptime
	Path   marks.Path
	// PV is nil if the volume has none.
	PV    *corev1.PersistentVolume
	Watch tenancy.Watch
	// Since is when this process first saw the PV in its present phase, and
	// tainted or not as it is now.
	Since time.Time
	// Sampled says that the contents were checked since the watch last began.
	Sampled bool
	// Reverted lists the agent's marks that something keeps taking off the PV.
	Reverted Reverted
	// OlderNode says that the PV dates from an earlier Node object.
	OlderNode bool
	// Claim is read only for a PV that is Released or in doubt, or has a new claim.
	Claim Claim
	// Class is nil if the configuration no longer covers the PV.
	Class *config.Class
	// ClassPolicy is the reclaim policy of the PV's StorageClass, if that is known.
	ClassPolicy corev1.PersistentVolumeReclaimPolicy
	Volume      Volume
	// Record has a zero Identity if the volume was never identified.
	Record     ledger.Record
	Verdict    health.Verdict
	Neighbours Neighbours
	Overlay    Overlay
	Relink     RelinkTarget
	Raw        rules.Raw
	Prepared   rules.Prepared
	Search     Search
	Content    Content
	Wipe       WipeJob
	Copy       Copy
	Pause      Pause
	// CleanupJob names an unfinished Job that is not the current wipe's.
	CleanupJob string
	// LedgerFault is why the ledger cannot be written.
	LedgerFault string

	AbsenceGrace, RetireAfter time.Duration
}

// Reverted is a conflict with a webhook, a controller or a person.
type Reverted struct {
	// Keys are the names of labels, annotations and the finalizer.
	Keys []string
	// Until is when the agent next tries to put them back.
	Until time.Time
}

// Search is the state of the search for PVs that others made on this node.
type Search struct {
	// Done says that a search has finished which began after this path asked for one, or
	// that none is needed, as the agent has just wiped and removed its last PV.
	Done  bool
	Error string
}

// Claim is what a live read says of the PVC that a PV names.
type Claim int

// The answers.
const (
	// ClaimGone also covers a claim that has nothing to do with the PV.
	ClaimGone Claim = iota
	// ClaimAsks is a new PVC of the same name that wants this PV by volumeName.
	ClaimAsks
	// ClaimHolds is the very PVC of the claimRef, whatever the PV's phase says.
	ClaimHolds
)

// PathState is what the PV's path leads to.
type PathState int

// The states of a path.
const (
	// NotYetSeen: the first look is still under way, or nobody is looking.
	NotYetSeen PathState = iota
	// Here: the volume of the PV, or for a PV without identity, any volume.
	Here
	// Other: another volume.
	Other
	// Nothing: no usable volume.
	Nothing
)

// ReadTime estimates a read of every byte, under the bandwidth cap and at the disk's own
// speed. Own is 0 unless the volume is a whole disk.
type ReadTime struct{ Capped, Own time.Duration }

// Volume is what the node shows.
type Volume struct {
	PathState PathState
	// Problem explains Other and Nothing.
	Problem string
	// Failure is set for Nothing if the disk is dead, or its filesystem has stopped.
	Failure string
	// Identity, Size and Holders are set for Here.
	Identity discovery.Identity
	Size     int64
	Holders  []discovery.Holder
	// ScannedAt is when the holders were looked for.
	ScannedAt time.Time
	// System says that the node's own files are on the volume's filesystem.
	System bool
	// Unadmitted says that the PV's class would no longer take the entry.
	Unadmitted bool
	// Unwritable is why no wipe could write to the volume.
	Unwritable string
	// Written is a device's count of writes now.
	Written  discovery.Written
	ReadTime ReadTime
	// BurnInTime estimates a burn-in.
	BurnInTime time.Duration
	// InstanceStore says that it lies on a cloud's local disks.
	InstanceStore bool
	// Top and Share are those of a mounted directory. NextDoor is for its next PV.
	Top      discovery.Top
	NextDoor discovery.Door
	Share    Share
	// Unguarded is why its path could not be made to lead to it or nowhere.
	Unguarded string
	// Closed says that its link has been taken away.
	Closed bool
	// Presence is that of the PV's hardware anywhere on the node, and
	// AbsentSince the start of an unbroken absence.
	Presence    discovery.Presence
	AbsentSince time.Time
	// Reformatted says that the hardware now holds another filesystem, and
	// SameHardware that the other volume at the path is on the PV's disk.
	Reformatted, SameHardware bool
}

// The state of wipes and checks, as the scheduler reports it.
type (
	Content  = schedule.Content
	Findings = schedule.Findings
	WipeJob  = schedule.WipeJob
	Failure  = schedule.Failure
)
