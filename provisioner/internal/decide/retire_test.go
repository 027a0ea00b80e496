package decide

import (
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

const joins Row = "to be retired, and the wipe will do"

var (
	onRelease = annotated(marks.AnnRetireOnRelease, "pv-uid")
	signed    = annotated(marks.AnnApprovedBy, "approver")
)

func weakMethod(o *Observation) { o.Class.Wipe.Method = cleaner.MethodSignatures }

// retiredByThisPV is the ledger once the agent has begun to remove the PV.
func retiredByThisPV(o *Observation) { o.Record.Retired = &marks.Retired{PVUID: o.PV.UID} }

func overwriting(o *Observation) { o.Class.Wipe.Method = cleaner.MethodOverwrite }

func toErase(o *Observation) {
	o.Record.Usage, o.Record.ToErase, o.Record.Retired = used, true, &marks.Retired{}
}

func stopped(o *Observation) { o.Wipe.Running = false }

func init() {
	retiredPart := func(o *Observation) {
		part := ledger.Record{Identity: identity, Retired: &marks.Retired{}}
		part.Identity.Partition.Start = 1 << 20
		o.Neighbours.Records = []ledger.Record{part}
	}
	withoutPVCases = append(withoutPVCases,
		when("a disk with a retired partition", noPV, retiredPart).then("overlaps another volume", Keep),
		when("the same, to be erased", noPV, retiredPart, toErase).then("new volume", Publish, marks.RetiredDisk, marks.HoldsData),
		when("to be erased, beside a PV", noPV, toErase, overlapping()).then("overlaps another volume", Keep),
	)
	withPVCases = append(withPVCases,
		when("retire-on-release while bound", bound, onRelease).then("bound", Keep).saying("retires it"),
		when("retire-on-release orders no wipe of its own", onRelease).then("offered", Keep),
		when("nor of a retained volume", released, retaining, onRelease).then("released, policy keeps the data", Keep),
		when("retire-on-release, released", released, onRelease).then("released, policy Delete", Intend).saying("it is retired"),
		when("retire-on-release, wiped", released, onRelease, weakMethod, wiped).then("wiped, released or retiring", Remove).retiring(),
		when("retire-on-release for an earlier PV", released, annotated(marks.AnnRetireOnRelease, "old"), wiped).then("wiped, released or retiring", Remove),

		when("retire in mid-wipe", released, overwriting, wiping, with(marks.ApproveRetire)).then(joins, Wipe).saying("it is retired"),
		when("retire in a wipe that may only unmap", released, wiping, with(marks.ApproveRetire)).then("approve-retire", Intend),
		when("retire in a wipe that has had to write", released, wiping, func(o *Observation) { o.Record.Wipe.Checkpoint.Primitive = "Write" }, with(marks.ApproveRetire)).
			then(joins, Wipe),
		when("retire-on-release in mid-wipe", released, wiping, onRelease).then(joins, Wipe),
		when("a whole disk waits for its approval", toErase, existingData(config.Wipe)).then("tainted", Keep, marks.RetiredDisk, marks.HoldsData).saying("erase all of that disk"),
		when("retire as the wipe ends", released, wiped, with(marks.ApproveRetire)).then(joins, Keep),
		when("retire has joined", released, overwriting, wiping, with(marks.ApproveRetire), seen, stopped, proven(true)).then("wiped, released or retiring", Remove).retiring(),
		when("retire in a weak wipe", released, weakMethod, wiping, with(marks.ApproveRetire)).then("approve-retire", Intend),
		when("retire has joined a wipe that proves weak", released, overwriting, wiping, with(marks.ApproveRetire), seen, stopped, proven(false)).then("intent holds", Wipe),
		when("a joined wipe is stopped like any other", released, overwriting, wiping, with(marks.ApproveRetire), seen, retaining).then("intent no longer holds", Keep),
		when("a crash between the two writes of a join", released, overwriting, wiping, with(marks.ApproveRetire), func(o *Observation) { o.Record = Decide(*o).Record }, stopped).
			then(joins, Keep),

		when("bound on a condemned disk", bound, failed).then("bound", Keep).saying("it is wiped and retired"),
		when("bound on a disk whose fault may pass", bound, failedFor(time.Minute, false)).then("bound", Keep).saying("offered again if the fault has passed"),
		when("bound on a failed disk, under Retain", bound, failed, retaining).then("bound", Keep).saying("its data is kept"),
		when("wiping a disk whose fault may pass", released, failedFor(time.Minute, false), wiping).then("wipe running", Wipe).saying("retired if its disk is still Failed"),
		when("wiping a cordoned volume", released, annotated(marks.AnnCordon, ""), wiping).then("wipe running", Wipe).saying("kept cordoned"),
	)
}

func TestDeparture(t *testing.T) {
	by := func(cause marks.Cause, name string) diskrecord.Approval {
		return diskrecord.Approval{Cause: cause, By: name}
	}
	retired := func(a diskrecord.Approval) Departure { return Departure{diskrecord.Retired, true, a} }
	gone := func(clean bool, a diskrecord.Approval) Departure { return Departure{diskrecord.DiskGone, clean, a} }
	for name, c := range map[string]struct {
		facts []fact
		want  Departure
	}{
		"recycled":                    {[]fact{released, wiped}, Departure{}},
		"deleted, and still there":    {[]fact{released, retaining, deleted}, Departure{}},
		"deleted, and only unlinked":  {[]fact{deleted, unlinked}, Departure{}},
		"retired by name":             {[]fact{with(marks.ApproveRetire), signed, wiped}, retired(by(marks.CauseRetire, "approver"))},
		"retired with no name":        {[]fact{with(marks.ApproveRetire), wiped}, retired(by(marks.CauseRetire, diskrecord.Unnamed))},
		"retired on release":          {[]fact{released, onRelease, signed, wiped}, retired(by(marks.CauseRetireOnRelease, "approver"))},
		"retired in mid-wipe":         {[]fact{released, overwriting, wiping, with(marks.ApproveRetire), signed, seen, stopped, proven(true)}, retired(by(marks.CauseRetire, "approver"))},
		"retired, beside a left name": {[]fact{released, failed, signed, wiped}, retired(by(marks.CauseReleased, ""))},
		"retired, then recovered":     {[]fact{released, wiped, retiredByThisPV, deleted}, retired(by(marks.CauseReleased, ""))},
		"retired, then retained":      {[]fact{released, wiped, retiredByThisPV, deleted, retaining, seen}, Departure{diskrecord.Retired, false, by(marks.CauseDeleted, "")}},
		"gone clean":                  {[]fact{longGone}, gone(true, by(marks.CauseAbsent, ""))},
		"gone with data":              {[]fact{bound, seen, released, longGone, with(marks.ApproveRemoval), signed}, gone(false, by(marks.CauseRemoval, "approver"))},
		"gone in mid-wipe":            {[]fact{released, wiping, stopped, longGone, ephemeral}, gone(false, by(marks.CauseAbsent, ""))},
		"gone just after its wipe":    {[]fact{released, wiped, justPulled}, gone(true, by(marks.CauseReleased, ""))},
		"gone, and deleted by hand":   {[]fact{released, retaining, deleted, justPulled}, gone(false, by(marks.CauseDeleted, ""))},
	} {
		if d := Decide(observe(c.facts...)); d.Departure != c.want || d.Warrant.RemovalReason() == "" {
			t.Errorf("%s: the row %q gives %+v, want %+v", name, d.Row, d.Departure, c.want)
		}
	}
}

func TestOnlyADiskThatMayLeaveIsWrittenInFull(t *testing.T) {
	for name, c := range map[string]struct {
		facts   []fact
		leaving bool
	}{
		"recycled":           {[]fact{released}, false},
		"retired by name":    {[]fact{with(marks.ApproveRetire)}, true},
		"retired on release": {[]fact{released, onRelease, weakMethod}, true},
		"to be encrypted":    {[]fact{released, raw, func(o *Observation) { o.Class.Prepare.Encrypt = true }}, true},
		"failed":             {[]fact{released, failedFor(time.Minute, false)}, true},
	} {
		if got := Decide(observe(c.facts...)).Strength; got.Settings.Leaving != c.leaving || got.Thorough != c.leaving {
			t.Errorf("%s: the wipe is %+v", name, got)
		}
	}
}
