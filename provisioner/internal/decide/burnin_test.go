package decide

import (
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

func init() {
	const burnIn, void Row = "firstCheck: BurnIn", "intent no longer holds"
	isNew := func(o *Observation) {
		o.Record.Usage, o.Record.Erased, o.Class.FirstCheck = usage.New(), false, config.BurnIn
		showing(marks.HoldsData)(o)
	}
	foundData := func(o *Observation) { o.Record = o.Record.Finding("ext4") }
	withoutPVCases = append(withoutPVCases,
		when("new, in a class that burns in", stranger, firstCheck(config.BurnIn), checkedAs(true)).then("new volume", Publish, marks.HoldsData).saying("burnt in"),
		when("raw and clean, but not burnt in", noPV, raw, firstCheck(config.BurnIn), func(o *Observation) { o.Record.BurnIn.Owed = true }, checkedAs(true)).
			then("new volume", Publish, marks.HoldsData, marks.Unprepared),
	)
	withPVCases = append(withPVCases,
		when("a new disk", isNew).then(burnIn, Intend, marks.HoldsData).saying("being burnt in"),
		when("a new disk, with retire-on-release", isNew, onRelease, wiping).then("wipe running", Wipe, marks.HoldsData),
		when("a new disk, paused", isNew, onPause).then("paused", Keep, marks.HoldsData),
		when("a new disk, and nobody has searched", isNew, unsearched).then("wipe due, others' PVs not searched", Keep, marks.HoldsData),
		when("a new disk that has failed", isNew, failed).then("tainted", Keep, marks.DiskFailed, marks.HoldsData),
		when("a new disk whose sample found data", isNew, checkedAs(false)).then("tainted", Keep, marks.HoldsData),
		when("the same, once it is wiped", isNew, checkedAs(false), seen, with(marks.ApproveWipe), wiped, seen, func(o *Observation) { o.Content = Content{} }).
			then(burnIn, Intend, marks.HoldsData),
		when("the burn-in found data", isNew, intended, foundData).then(void, Keep, marks.HoldsData).saying("it holds ext4"),
		when("the class has changed its mind", isNew, wiping, firstCheck(config.Full)).then(void, Keep, marks.HoldsData),
		when("retire in a burn-in", isNew, wiping, with(marks.ApproveRetire)).then("approve-retire", Intend, marks.HoldsData),
		when("burnt in", isNew, wiped, seen, checkedAs(true)).then("offered", Keep),
		when("offered before its class burnt in", firstCheck(config.BurnIn)).then("offered", Keep),
		when("adopted in a class that burns in", fromUpstream, firstCheck(config.BurnIn)).then(toCheck, Inspect, marks.HoldsData),
	)
}
