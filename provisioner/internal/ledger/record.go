package ledger

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// ID names a record and its file. It is fixed when the record is made.
type ID string

func idOf(id discovery.Identity) ID {
	fs := id.Filesystem
	return digest(fmt.Sprintf("%q %d %q %q %q %q", id.Disk.Key(), id.Partition.Start, fs.Type, fs.UUID, fs.Source, fs.Root))
}

func digest(text string) ID {
	sum := sha256.Sum256([]byte(text))
	return ID(fmt.Sprintf("%x", sum[:10]))
}

// Stage is how far the agent has come with making or removing a PV.
type Stage string

// Creating and Leaving are written ahead of the API call.
const (
	Creating Stage = "Creating"
	Live     Stage = "Live"
	Leaving  Stage = "Leaving"
)

// Link ties a record to one incarnation of a PV.
type Link struct {
	Name string `json:"name"`
	// UID is empty while the PV is being created.
	UID   types.UID `json:"uid,omitempty"`
	Path  string    `json:"path"`
	Stage Stage     `json:"stage"`
	// AvailableSince is the PV's lastPhaseTransitionTime, in Unix seconds, when
	// it was last known to be unclaimed. Any other value means that it had a claim.
	AvailableSince int64 `json:"availableSince,omitempty"`
	// Version stands in for AvailableSince while the PV has no such time: it is
	// the resourceVersion up to which no claim has gone unseen.
	Version string `json:"version,omitempty"`
	// Claim is the claim that was on the PV when it was last seen, and Released says that it was gone.
	Claim    types.UID `json:"claim,omitempty"`
	Released bool      `json:"released,omitempty"`
	// Claimed says that a claim has had the PV at some time.
	Claimed bool `json:"claimed,omitempty"`
	// Delay is how much of its wipe.delay has passed, while it is owed a wipe.
	Delay Wait `json:"delay,omitzero"`
	// PausedBy has the objects whose pause has not been seen to end.
	PausedBy marks.PauseHolders `json:"pausedBy,omitzero"`
	// ReservedFor is the one claim, as namespace/name, that the volume's data
	// was rescued or accepted for. The usage says whether that claim may have it.
	ReservedFor string         `json:"reservedFor,omitempty"`
	Adoption    marks.Adoption `json:"adoption,omitempty"`
	// UsedAfterWipe says that the node took the volume up after its tenant's data was gone.
	UsedAfterWipe bool        `json:"usedAfterWipe,omitempty"`
	Doubt         marks.Doubt `json:"dispute,omitzero"`
}

// UnnamedClaim is the Claim of a record of format 1, which says only that there was one.
const UnnamedClaim types.UID = "unnamed"

// Wait is a time that passes by the node's uptime, since its clock may be wrong.
type Wait struct {
	// Passed is how much of it had passed at the moment Seen.
	Passed time.Duration    `json:"passed"`
	Seen   discovery.Uptime `json:"seen"`
}

// At is the wait as it stands now.
func (w Wait) At(now discovery.Uptime) Wait { return Wait{w.Passed + now.After(w.Seen), now} }

// Tenant is the last claim that the node knew to have the volume. Others may have had it since.
type Tenant struct {
	UID types.UID `json:"uid,omitempty"`
	// Name is namespace/name, until the volume is wiped.
	Name string `json:"name,omitempty"`
	// Door is the directory that its PV named.
	Door discovery.Door `json:"door,omitempty"`
}

// Wipe is one wipe, of one PV UID, claim UID and identity and no other.
type Wipe struct {
	Intent     marks.Intent       `json:"intent"`
	Began      time.Time          `json:"began,omitzero"`
	Attempts   int                `json:"attempts,omitempty"`
	Checkpoint cleaner.Checkpoint `json:"checkpoint,omitzero"`
	Proof      usage.Proof        `json:"result,omitzero"`
	// Overlay says that maps or arrays lay on the volume when the wipe was ordered, and so are its to take down.
	Overlay bool `json:"overlay,omitempty"`
	// Approval is for the DiskRecord. Authority reads it.
	Approval diskrecord.Approval `json:"approval,omitzero"`
}

// Authority says who or what ordered the wipe. One that was ordered before approvers
// were recorded has only its cause.
func (w Wipe) Authority() diskrecord.Approval {
	derived := diskrecord.Approval{Cause: w.Intent.Cause}
	if derived.Cause == marks.CauseApproved || derived.Cause == marks.CauseRetire {
		derived.By = diskrecord.Unnamed
	}
	return cmp.Or(w.Approval, derived)
}

// Account describes a finished wipe for a DiskRecord.
func (w Wipe) Account() diskrecord.Wipe {
	p := w.Proof
	return WipeRecord{ID: w.Intent.ID, Report: p.Report(), Remains: p.Remains(), Unchecked: p.Unchecked(), Began: w.Began, Finished: p.Finished()}.Account()
}

// Done reports whether the wipe has finished and been verified.
func (w Wipe) Done() bool { return w.Proof.Valid() }

// BurnIn is the test that a new device owes, in a class that asks for one.
type BurnIn struct {
	Owed bool `json:"owed,omitempty"`
	// Before has the drives' counts of media errors from before the first write.
	Before health.MediaCounts `json:"before,omitempty"`
}

// Record is all that the node remembers of one volume.
type Record struct {
	ID       ID                 `json:"id"`
	Identity discovery.Identity `json:"identity"`
	// Usage changes through After, Finding and Wiped, which keep the rest of
	// the record in step.
	Usage usage.Usage `json:"-"`
	// Size is the number of bytes of a device that Usage applies to.
	Size int64 `json:"size,omitempty"`
	// Stamp is what the PV is to repeat. Previous is what the PV may have until that write, and
	// the same as Stamp after it. NeedsStamp asks package tenancy for a new one.
	Stamp      marks.Stamp `json:"generation,omitempty"`
	Previous   marks.Stamp `json:"previous,omitempty"`
	NeedsStamp bool        `json:"needsStamp,omitempty"`
	Tenant     Tenant      `json:"tenant,omitzero"`
	// Owner is the claim, as namespace/name, whose alone the data is, or "".
	Owner string `json:"owner,omitempty"`
	// Shared says that the host or someone else's PV had the volume when it was last seen.
	Shared bool `json:"shared,omitempty"`
	// Proven says that every byte of a clean device was read, and not only a sample.
	Proven bool `json:"proven,omitempty"`
	// Erased says that a wipe made it clean, however much of it was read back.
	Erased bool `json:"erased,omitempty"`
	// Sanitized says that this wipe was enough for a disk that leaves the building.
	Sanitized bool `json:"sanitized,omitempty"`
	// HeldData says that it was ever in use. No wipe undoes that.
	HeldData bool `json:"heldData,omitempty"`
	// Written is a clean device's count of writes when it was known to be clean.
	Written discovery.Written `json:"written,omitzero"`
	// Sealed is a whole disk's count of writes when all of it had been sanitized and retired.
	// Left is set in it once that count has moved.
	Sealed discovery.Written `json:"sealed,omitzero"`
	// Remains is where its last wipe may have left copies below the volume.
	Remains string `json:"remains,omitempty"`
	// UncheckedWipe is the device's last wipe, if that took no account of the layers below it.
	UncheckedWipe cleaner.Report `json:"uncheckedWipe,omitzero"`
	// NewestPV is when the last of the volume's PVs was created, in Unix seconds.
	NewestPV int64 `json:"newestPV,omitempty"`
	// Foreign names the PVs that someone else made for the volume.
	Foreign []string `json:"foreign,omitempty"`
	Cordon
	// Root is a filesystem's root directory as the admin set it up.
	Root     cleaner.RootState `json:"root,omitzero"`
	PV       Link              `json:"pv,omitzero"`
	Wipe     Wipe              `json:"wipe,omitzero"`
	BurnIn   BurnIn            `json:"burnIn,omitzero"`
	Incoming Incoming          `json:"copy,omitzero"`
	Retired  *marks.Retired    `json:"retired,omitempty"`
	// ToErase gives a whole disk a PV although it is Retired, so that its wipe can be approved.
	ToErase bool `json:"toErase,omitempty"`
	// Prepared is set for a volume of a layout.
	Prepared layout.Volume `json:"prepared,omitzero"`
	Leftover Leftover      `json:"salvage,omitzero"`

	// revision counts writes by this process; it is 0 until the record is stored.
	revision uint64
}

// recordFile has the fields of a usage beside those of its record.
type recordFile struct {
	recordFields
	usage.Stored
}

type recordFields Record

// MarshalJSON gives the form in the state directory.
func (r Record) MarshalJSON() ([]byte, error) {
	return json.Marshal(recordFile{recordFields(r), r.Usage.Stored()})
}

// UnmarshalJSON reads the form in the state directory.
func (r *Record) UnmarshalJSON(text []byte) (err error) {
	var file recordFile
	if err := json.Unmarshal(text, &file); err != nil {
		return err
	}
	*r = Record(file.recordFields)
	r.Usage, err = file.Load()
	return err
}

// Stored reports whether the record came from the ledger, and not from Lookup's
// guess about a volume that it does not know.
func (r Record) Stored() bool { return r.revision > 0 }

// Equal reports whether storing one in place of the other would change nothing.
func (r Record) Equal(o Record) bool { return reflect.DeepEqual(r, o) }

// After is the record once the event has happened to its volume.
func (r Record) After(event usage.Event) Record {
	r.Leftover = r.Leftover.after(event)
	switch event {
	case usage.UsedByHost, usage.Exposed:
		r.Owner = ""
	}
	switch event {
	case usage.Claimed, usage.WasClaimed, usage.UsedByHost, usage.Exposed, usage.Contradicted, usage.WipeBegun:
		r.Incoming = Incoming{}
	}
	switch event {
	case usage.Claimed, usage.UsedByHost, usage.Exposed, usage.Contradicted:
		// The volume may have gained data, which no earlier order covers.
		r.Wipe = Wipe{}
	case usage.Grown:
		// The wipe's progress and proof no longer cover all of the volume.
		r.Wipe.Proof, r.Wipe.Checkpoint = usage.Proof{}, cleaner.Checkpoint{}
	case usage.WipeBegun:
		r.Usage, r.Written, r.Sealed = r.Usage.After(event), discovery.Written{}, discovery.Written{}
		r.Proven, r.Erased, r.Sanitized = false, false, false
		return r
	case usage.ReadInFull:
		r.Proven = true
	}
	return r.using(r.Usage.After(event))
}

// OnlySampled holds for a device that nothing but a sample has found clean.
func (r Record) OnlySampled() bool {
	cleanDevice := r.Usage.Is(usage.Clean) && !r.Identity.IsFilesystem()
	return cleanDevice && !r.Proven && !r.Erased
}

// Residue reports whether old data may be read from the disks of a volume that is clean.
func (r Record) Residue() bool {
	if r.Identity.IsFilesystem() {
		// Removed files stay in free blocks and in the journal.
		return r.HeldData && r.Identity.Filesystem.Type != "tmpfs"
	}
	return r.Usage.Is(usage.Residue) && !r.Leftover.Noise || r.Remains != ""
}

// Finding is the record once a content check has found data.
func (r Record) Finding(what string) Record { return r.using(r.Usage.Finding(discovery.Brief(what))) }

// using asks for a new stamp when the volume becomes less safe to offer or
// to wipe unasked.
func (r Record) using(next usage.Usage) Record {
	if !next.Bindable() && (next.State() != r.Usage.State() || next.NeverOffered() != r.Usage.NeverOffered()) {
		r.NeedsStamp = true
	}
	r.Usage, r.Proven, r.Leftover.Noise = next, r.Proven && next.Is(usage.Clean), r.Leftover.Noise && next.Clean()
	if !next.Clean() {
		r.Erased, r.Sanitized, r.Written = false, false, discovery.Written{}
	}
	r.HeldData = r.HeldData || next.Is(usage.Used, usage.Accepted, usage.PartlyCopied)
	return r
}

// Wiped is the record once its finished wipe has been taken as proof.
func (r Record) Wiped() Record {
	if r.Wipe.Done() {
		r.Remains, r.UncheckedWipe = r.Wipe.Proof.Remains(), cleaner.Report{}
	}
	r.Usage = r.Usage.Verified(r.Wipe.Proof)
	if r.Usage.Clean() {
		if proof := r.Wipe.Proof; proof.Valid() {
			r.Erased, r.Sanitized = true, proof.Thorough() && r.Wipe.Account().Sanitized()
			if r.Wipe.Intent.Cause == marks.CauseBurnIn {
				r.BurnIn = BurnIn{}
			}
		}
		r.Tenant.Name, r.Owner, r.Leftover.WipeOwed = "", "", false
		r.Proven = r.Proven || r.Wipe.Proof.Report().Verify == cleaner.VerifyFull && r.Usage.Is(usage.Clean)
	}
	return r
}

// Removed is the record once the agent itself has ended the PV, with a write
// that was conditional on the PV being as the record knows it. A disk that has
// left the node is out of sight, and has to prove itself if it returns.
func (r Record) Removed(onNode bool) Record {
	next := r.Wiped().After(usage.Withdrawn)
	if !onNode {
		next = next.After(usage.Unwatched)
	}
	return next.unlinked()
}

// Vanished is the record once its PV is found gone, and the agent cannot be
// sure that this was its own doing.
func (r Record) Vanished() Record {
	event := usage.Vanished
	if r.PV.Stage != Live || r.Wipe.Done() {
		event = usage.Unwatched
	}
	if r.Usage.Bindable() && r.PV.ReservedFor == "" {
		r.Owner = "" // any claim may have had it
	}
	return r.Wiped().After(event).unlinked()
}

// unlinked forgets the PV, its wipe and its copy.
func (r Record) unlinked() Record {
	r.PV, r.Wipe, r.Incoming = Link{}, Wipe{}, Incoming{}
	return r.NeedingStamp()
}

// NeedingStamp is the record once nothing that was said or approved on its PV holds any more.
func (r Record) NeedingStamp() Record {
	r.NeedsStamp = true
	return r
}

// Linked is the record once it names a PV that exists.
func (r Record) Linked(pv *corev1.PersistentVolume) Record {
	r.PV = Link{Name: pv.Name, UID: pv.UID, Path: string(marks.PathOf(pv)), Stage: Live}
	r.NewestPV = max(r.NewestPV, pv.CreationTimestamp.Unix())
	return r
}

// Published is the record once the agent has created its PV.
func (r Record) Published(pv *corev1.PersistentVolume) Record {
	r = r.Linked(pv)
	r.PV.Version = pv.ResourceVersion
	if len(marks.TaintsOf(pv)) > 0 {
		return r
	}
	return r.After(usage.Offered)
}

// Continuing is the record once it has taken over the PV and the history of old,
// which is the same volume under earlier identifiers.
func (r Record) Continuing(old Record) Record {
	next := old.After(usage.WasClaimed)
	next.ID, next.Identity, next.revision, next.Size, next.Wipe = r.ID, r.Identity, r.revision, 0, Wipe{}
	next.NeedsStamp, next.UncheckedWipe = true, r.UncheckedWipe
	if old.Identity.Filesystem.Type != r.Identity.Filesystem.Type {
		next.Root = cleaner.RootState{}
	}
	return next
}
