package decide

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare/rules"
)

// Action is what a decision does beyond storing its Record and its Marks.
type Action string

// The actions. Every one but Wipe stops a wipe that is running.
const (
	// Keep does nothing more.
	Keep Action = "Keep"
	// Inspect checks what the volume holds.
	Inspect Action = "Inspect"
	// Publish creates the PV.
	Publish Action = "Publish"
	// Intend writes Marks.Intent, the step before a wipe.
	Intend Action = "Intend"
	// Wipe starts the wipe, or lets it go on.
	Wipe Action = "Wipe"
	// StandBy lets the wipe of another volume take down an overlay that also lies on this one.
	StandBy Action = "StandBy"
	// Rebaseline accepts the disk's present health as its baseline.
	Rebaseline Action = "Rebaseline"
	// Recheck samples a volume that is on offer, without getting in a claim's way.
	Recheck Action = "Recheck"
	// HandOver gives data that is the PV's to have the door that the PV names.
	HandOver Action = "HandOver"
	// Relink ties the PV to the identity of the Record.
	Relink Action = "Relink"
	// Prepare plans a layout on the volume. Finish builds it, or gives one of its
	// volumes a new key, and TakeApart ends it.
	Prepare   Action = "Prepare"
	Finish    Action = "Finish"
	TakeApart Action = "TakeApart"
	// Send and Receive start one end of a copy, or let it go on. Any other action stops it.
	Send    Action = "Send"
	Receive Action = "Receive"
	// Remove deletes the PV and lets it go.
	Remove Action = "Remove"
	// LetGo drops our finalizer from a PV that an admin deleted.
	LetGo Action = "LetGo"
)

// Decision is the next step for one volume. It is carried out in the order of
// its fields: the ledger, the PV, then the action.
type Decision struct {
	// Row is the row of the table that decided.
	Row Row
	// Reason is why, and Refusals says why approvals are spent unused.
	Reason   Reason
	Refusals []Refusal

	Record ledger.Record
	// Store says that Record has to be written.
	Store bool
	// Retire asks that Record be stored as retired.
	Retire bool
	Marks  Marks
	Action Action

	// Checking keeps a content check, or its result, for the next decision.
	// Checked says that a fresh result was used.
	Checking, Checked bool
	// Queued asks for another pass when the volume may have its turn. Search
	// asks for one after a search for others' PVs, and Rescan after a new scan.
	Queued, Search, Rescan bool
	// Pausable says that a pause would keep the step from being taken.
	Pausable bool
	// Exposes says that the PV's tenant may have reached the other volume that
	// its path now leads to.
	Exposes bool
	// Ready says that the volume is fit to be prepared, which a stripe's other disks wait for.
	Ready bool
	// Rival names the PV whose deletion the work on a layout waits for.
	Rival string
	// Leftover is for TakeApart.
	Leftover rules.Leftover
	// Door is for Publish, HandOver, a copy and the checks: the directory that the PV names.
	Door discovery.Door
	// Depth is for Inspect, and Strength for Intend and Wipe.
	Depth    cleaner.Depth
	Strength Strength
	// ReadTime is the estimate for a read in full, which Uncapped frees from the bandwidth cap.
	ReadTime time.Duration
	Uncapped bool
	// Copy is set for a PV that has the order of one.
	Copy CopyStanding
	// Warrant and Departure are for Remove and LetGo.
	Warrant   Warrant
	Departure Departure
	// Event is sent if the status changes or an approval is spent.
	Event Event
	// Again is when to decide again though nothing has happened; 0 is never.
	Again time.Duration
}

// Marks is what the PV should show.
type Marks struct {
	// Status and Attention are left empty, for package status to fill in.
	Status    string
	Attention marks.Attention

	Taints    marks.Taints
	State     marks.State
	Health    string
	Intent    *marks.Intent
	Progress  *marks.Progress
	Adoption  marks.Adoption
	Lineage   *marks.Lineage
	OfferedAt string
	// CopyReport lacks its Why, which package status fills in.
	CopyReport *marks.CopyReport
	// Paused, WipeAt and PartlyWiped are the annotations of those names.
	Paused      string
	WipeAt      time.Time
	PartlyWiped bool
	// Unreserve drops the reservation that a taint has displaced.
	Unreserve bool
	// Policy, if set, is the reclaim policy that the PV takes from its class.
	Policy corev1.PersistentVolumeReclaimPolicy
	// Share, if set, is the capacity of a directory that shares its filesystem.
	Share int64
	// Spent lists approvals to take off: used, or refused.
	Spent []marks.Approval
}

// Event is a Kubernetes event about the PV.
type Event struct {
	Warning bool
	Reason  EventReason
	// Text is what a decision's event tells. Package status makes the Message of it.
	Text    EventText
	Message string
	// OnClaim sends it to the PVC as well.
	OnClaim bool
}

// EventReason is the reason field of an event. A new taint's event has the
// taint as its reason.
type EventReason string

// The first four are upstream's.
const (
	VolumeDelete                   EventReason = "VolumeDelete"
	VolumeFailedDelete             EventReason = "VolumeFailedDelete"
	VolumeUnsupportedReclaimPolicy EventReason = "VolumeUnsupportedReclaimPolicy"
	VolumeUnknownReclaimPolicy     EventReason = "VolumeUnknownReclaimPolicy"
	VolumeWiped                    EventReason = "VolumeWiped"
	VolumeRemoved                  EventReason = "VolumeRemoved"
	VolumeRetired                  EventReason = "VolumeRetired"
	WipeStopped                    EventReason = "WipeStopped"
	WipeWaiting                    EventReason = "WipeWaiting"
	ApprovalRefused                EventReason = "ApprovalRefused"
	ApprovalUsed                   EventReason = "ApprovalUsed"
	TaintLifted                    EventReason = "TaintLifted"
	HistoryDisputed                EventReason = "HistoryDisputed"
	MarksReverted                  EventReason = "MarksReverted"
	DiskDegraded                   EventReason = "DiskDegraded"
)
