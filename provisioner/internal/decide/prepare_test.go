package decide

import (
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare/rules"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

func raw(o *Observation) { o.Raw = rules.Raw{Wanted: true, Becomes: "one volume"} }

func onPause(o *Observation) { o.Pause = Pause{Why: "it is paused"} }

func builtAs(shape layout.Shape) fact {
	return func(o *Observation) {
		members := make([]discovery.Identity, 1, 2)
		if shape.Stripe {
			members = members[:2]
		}
		o.Prepared = rules.Prepared{Volume: layout.Volume{Number: 1}, Wants: shape, KeyFile: "the.key", Records: []ledger.Record{o.Record}, Status: layout.Status{
			Layout: layout.Layout{Shape: shape, Members: members, PriorContents: layout.Zeros, Pristine: true}, Stage: layout.Built, Condition: layout.Whole, Keys: []layout.Key{""}, Since: epoch,
		}}
		if shape.Encrypt {
			keyIs(layout.KeyKept)(o)
		}
	}
}

var (
	encrypted = builtAs(layout.Shape{Encrypt: true})
	striped   = builtAs(layout.Shape{Stripe: true})
	closed    = seeing(Nothing, discovery.Present, 0)
)

func keyIs(key layout.Key) fact {
	return func(o *Observation) { o.Prepared.Key, o.Prepared.Status.Keys[0] = key, key }
}

func memberGone(o *Observation) {
	longGone(o)
	l := &o.Prepared.Status
	l.Condition, l.Absent = layout.Incomplete, l.Members[:1]
}

func building(o *Observation) {
	closed(o)
	o.Prepared.Status.Stage, o.Prepared.Status.Intent = layout.Building, &layout.Intent{Work: layout.Build}
}

func itsRecord(edit func(*ledger.Record)) fact {
	return func(o *Observation) { edit(&o.Prepared.Records[0]) }
}

func wanting(shape layout.Shape) fact { return func(o *Observation) { o.Prepared.Wants = shape } }

var (
	wasRetired = itsRecord(func(r *ledger.Record) { r.Retired = &marks.Retired{} })
	wasUsed    = itsRecord(func(r *ledger.Record) { r.Usage = used })
)

func init() {
	beingRead := func(o *Observation) { o.Record.Usage = usage.New(); showing(marks.HoldsData, marks.Unprepared)(o) }
	withPVCases = append(withPVCases,
		when("raw, and read in full", raw, beingRead, readInFull).then("found clean, and its class says prepare", Remove, marks.HoldsData, marks.Unprepared),
		when("the same under a pause", raw, beingRead, readInFull, onPause).then("paused", Keep, marks.HoldsData, marks.Unprepared),
	)
	withoutPVCases = append(withoutPVCases,
		when("raw and clean", stranger, raw, firstCheck(config.Sample), checkedAs(true)).then("clean, and its class says prepare", Prepare),
		when("raw, clean and paused", stranger, raw, firstCheck(config.Sample), checkedAs(true), onPause).then("paused", Keep),
		when("raw, and its stripe is short", stranger, raw, firstCheck(config.Sample), checkedAs(true), func(o *Observation) { o.Raw.Awaits = "more disks" }).
			then("clean, and its class says prepare", Keep).saying("more disks"),
		when("raw, known clean, and its stripe is short", noPV, raw, unsearched, func(o *Observation) { o.Raw.Awaits = "more disks" }).
			then("clean, and cannot be prepared yet", Keep).saying("more disks"),
		when("encrypted, and unknown to the ledger", stranger, encrypted, checkedAs(true)).then("new volume", Publish, marks.HoldsData),
		when("raw, and nobody has searched", stranger, raw, firstCheck(config.Sample), checkedAs(true), unsearched).then("others' PVs not searched", Keep),
		when("raw with a foreign header", stranger, raw, checkedAs(false)).then("new volume", Publish, marks.HoldsData),
		when("raw, with a blank sample", stranger, raw, checkedAs(true)).then("new volume", Publish, marks.HoldsData).saying("it is prepared, as one volume, if"),
		when("raw and failed", noPV, raw, failed).then("new volume", Publish, marks.DiskFailed, marks.Unprepared),
		when("raw and unreadable", noPV, raw, func(o *Observation) { o.Content.Error = "EIO" }).then("new volume", Publish, marks.HoldsData, marks.Unprepared),
		when("raw, with a gap in its proof", noPV, raw, func(o *Observation) { o.Record.Usage = clean.After(usage.Unwatched) }).
			then("contents unknown", Inspect, marks.HoldsData),
		when("half built", noPV, encrypted, building).then("its layout is unfinished", Finish),
		when("half built, and nobody has searched", noPV, encrypted, building, unsearched).then("its layout is unfinished", Keep),
		when("half built, and backing off", noPV, encrypted, building, unsearched, func(o *Observation) { o.Prepared.Status.Busy = true }).
			then("its layout is unfinished", Keep),
		when("half built and paused", noPV, encrypted, building, onPause).then("paused", Keep),
		when("half built, with no intent", noPV, encrypted, building, func(o *Observation) { o.Prepared.Status.Intent = nil }).then("its layout has served", TakeApart),
		when("half built under a PV", noPV, encrypted, building, func(o *Observation) { o.Prepared.PV = "x" }).then("no volume", Keep),
		when("back with its key destroyed", noPV, encrypted, closed, keyIs(layout.KeyDestroyed)).then("its layout is unfinished", Finish),
		when("retired with its key destroyed", noPV, encrypted, closed, keyIs(layout.KeyDestroyed), wasRetired).then("no volume", Keep),
		when("its key is lost", noPV, encrypted, closed, keyIs(layout.KeyMissing)).then("no volume", Keep),
		when("a stripe has lost a disk", noPV, striped, memberGone).then("its layout has served", TakeApart),
		when("a stripe with data has just lost a disk", noPV, striped, wasUsed, memberGone, func(o *Observation) { o.Prepared.Status.Since = o.Now.Add(-time.Second) }).
			then("no volume", Keep),
		when("a broken stripe has another PV", noPV, striped, memberGone, func(o *Observation) { o.Prepared.PV = "x" }).then("no volume", Keep),
		when("a retired stripe has lost a disk", noPV, striped, wasRetired, memberGone).then("no volume", Keep),
		when("a retired stripe's successor has come", noPV, striped, wasRetired, memberGone, func(o *Observation) { o.Prepared.Successor = true }).
			then("its layout has served", TakeApart),
		when("its one disk is away", noPV, encrypted, memberGone).then("no volume", Keep),
		when("empty, and the class has changed", noPV, striped, wanting(layout.Shape{})).then("its layout has served", TakeApart),
		when("empty, the class has changed, and a neighbour has a PV", noPV, striped, wanting(layout.Shape{}), checkedAs(true), func(o *Observation) { o.Prepared.PV = "x" }).
			then("its layout is to be rebuilt", Keep),
		when("the class has changed under data", noPV, func(o *Observation) { o.Record.Usage = used }, striped, wanting(layout.Shape{})).
			then("new volume", Publish, marks.HoldsData),
	)
	withPVCases = append(withPVCases,
		when("offered, and its class now says prepare", raw).then("tainted", Keep, marks.Unprepared).saying("delete the PVs"),
		when("held as unprepared, and not sampled over and over", raw, showing(marks.Unprepared)).then("tainted", Keep, marks.Unprepared),
		when("plain, and its class now says encrypt", striped, wanting(layout.Shape{Encrypt: true})).then("tainted", Keep, marks.Unprepared),
		when("raw, and wiped on approval", raw, holdingData, with(marks.ApproveWipe), wiped).then("wiped, released or retiring", Remove, marks.HoldsData),
		when("released with its disk gone", encrypted, released, memberGone, ephemeral).then("released, policy Delete", Intend),
		when("the same, below a claimed PV", encrypted, released, memberGone, ephemeral, overlapping(bound)).then("released, cannot be wiped now", Keep).saying("but not wiped"),
		when("released with its disk gone, and approved for removal", encrypted, bound, seen, released, memberGone, with(marks.ApproveRemoval)).then("released, policy Delete", Intend),
		when("retained with its disk gone", encrypted, released, retaining, memberGone).then("released, policy keeps the data", Keep),
		when("retained with its disk gone, and to be retired", encrypted, released, retaining, memberGone, ephemeral, annotated(marks.AnnRetireOnRelease, "pv-uid")).
			then("released, policy keeps the data", Keep),
		when("the same, and approved for removal", encrypted, bound, seen, released, retaining, memberGone, annotated(marks.AnnRetireOnRelease, "pv-uid"), with(marks.ApproveRemoval)).
			then("absence confirmed", Remove),
		when("erased on a dead disk", encrypted, released, wiped, closed, keyIs(layout.KeyDestroyed)).then("wiped, released or retiring", Remove).retiring(),
		when("released without its key", encrypted, released, keyIs(layout.KeyMissing), ephemeral).then("released, cannot be wiped now", Keep).saying("the.key is missing"),
		when("its key is lost after the intent", encrypted, released, intended, keyIs(layout.KeyMissing)).then("intent no longer holds", Keep),
		when("released without its key, and approved", encrypted, bound, seen, released, closed, keyIs(layout.KeyMissing), with(marks.ApproveWipe)).then("approve-wipe", Intend),
		when("approved with neither key nor disk", encrypted, released, memberGone, keyIs(layout.KeyMissing), with(marks.ApproveWipe)).then("approval cannot apply", Keep),
		when("offered without its key", encrypted, keyIs(layout.KeyMissing)).then("tainted", Keep, marks.Unreachable),
		when("bound without its key", encrypted, bound, keyIs(layout.KeyMissing)).then("bound", Keep).saying("lost at the next reboot"),
		when("a survivor of a stripe", holdingData, func(o *Observation) { o.Record.Leftover.WipeOwed = true }).then("its broken stripe was owed a wipe", Intend, marks.HoldsData),
		when("a survivor that was away", holdingData, func(o *Observation) {
			o.Record.Leftover.WipeOwed = true
			o.Record = o.Record.After(usage.Unwatched)
		}).then("tainted", Keep, marks.HoldsData),
		when("a survivor that the host has used", holdingData, func(o *Observation) { o.Record.Leftover.WipeOwed = true }, showing(marks.InUse)).then("tainted", Keep, marks.HoldsData),
	)
}

func TestOnlyAWipeThatWasOwedPassesToAStripesSurvivors(t *testing.T) {
	for want, policy := range map[bool]fact{true: released, false: func(o *Observation) { released(o); retaining(o) }} {
		d := Decide(observe(striped, policy, memberGone, ephemeral))
		ended := d.Warrant.Ended(d.Record)
		apart := Decide(observe(noPV, striped, memberGone, itsRecord(func(r *ledger.Record) { *r = ended })))
		if apart.Action != TakeApart || apart.Leftover.Erase() != want || apart.Leftover.StripeOf != 2 {
			t.Errorf("want an erasure %t, got %s with %+v", want, apart.Action, apart.Leftover)
		}
	}
}

func TestALayoutWithSomeoneElsesDataIsNotErased(t *testing.T) {
	foreign := func(o *Observation) { closed(o); o.Prepared.Status.Condition = layout.Foreign }
	for name, state := range map[string]fact{
		"clean":       func(*Observation) {},
		"half built":  building,
		"owed a wipe": itsRecord(func(r *ledger.Record) { r.Usage, r.Leftover.WipeOwed = used, true }),
	} {
		if d := Decide(observe(noPV, striped, state, foreign)); d.Action != TakeApart || d.Leftover.Erase() {
			t.Errorf("%s: got %s with %+v", name, d.Action, d.Leftover)
		}
	}
}

func TestAKeyRetiresOnlyADiskThatBeganClean(t *testing.T) {
	dirty := func(o *Observation) { o.Prepared.Status.Pristine = false }
	for name, c := range map[string]struct {
		facts               []fact
		overwrite, thorough bool
	}{
		"clean, retired": {[]fact{encrypted, with(marks.ApproveRetire)}, false, true},
		"dirty, retired": {[]fact{encrypted, dirty, with(marks.ApproveRetire)}, true, true},
		"dirty, reused":  {[]fact{encrypted, dirty, released}, false, false},
	} {
		if got := Decide(observe(c.facts...)).Strength; !got.DestroyKey || got.Overwrite != c.overwrite || got.Thorough != c.thorough {
			t.Errorf("%s: the wipe is %+v", name, got)
		}
	}
}

func TestAHalfBuiltLayoutIsTakenApartWithoutAWrite(t *testing.T) {
	if d := Decide(observe(noPV, striped, building, wanting(layout.Shape{}))); d.Action != TakeApart || d.Leftover.Erase() {
		t.Errorf("got %s with %+v", d.Action, d.Leftover)
	}
}

func TestAPVOnALayoutIsReadAgainAndNamedOnlyIfItIsInTheWay(t *testing.T) {
	rival := func(o *Observation) { o.Prepared.PV, o.Prepared.Rival = "by-hand", "by-hand" }
	for name, c := range map[string]struct {
		fact  fact
		named string
	}{
		"it is due a new key": {keyIs(layout.KeyDestroyed), "by-hand"},
		"it is half built":    {building, "by-hand"},
		"its key is missing":  {keyIs(layout.KeyMissing), ""},
	} {
		if d := Decide(observe(noPV, encrypted, closed, c.fact, rival)); d.Action != Keep || d.Again == 0 || d.Again > ForeignTick || d.Rival != c.named {
			t.Errorf("%s: got %s, again in %s, and the PV %q", name, d.Action, d.Again, d.Rival)
		}
	}
}

// A search is good for less time than it takes to read a large disk.
func TestARenewedSearchLetsTheReadOfADiskGoOn(t *testing.T) {
	d := Decide(observe(noPV, unsearched, func(o *Observation) {
		o.Raw.Wanted, o.Record.Usage = true, clean.After(usage.Unwatched)
		o.Content = Content{Running: true, Depth: cleaner.Whole}
	}))
	if !d.Search || !d.Checking {
		t.Errorf("the row %q searches: %t, and keeps the read: %t", d.Row, d.Search, d.Checking)
	}
}

func TestAMissingKeyIsLookedForAgain(t *testing.T) {
	for name, f := range map[string]fact{"with no PV": noPV, "bound": bound, "released": released, "held": holdingData} {
		if d := Decide(observe(f, encrypted, keyIs(layout.KeyMissing))); d.Again == 0 {
			t.Errorf("%s: the row %q asks for no further pass", name, d.Row)
		}
	}
}
