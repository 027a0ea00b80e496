package decide

import (
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

func firstCheck(check config.FirstCheck) fact {
	return func(o *Observation) { o.Class.FirstCheck = check }
}

func instanceStore(o *Observation) { o.Volume.InstanceStore = true }

func readInFull(o *Observation) {
	checkedAs(true)(o)
	o.Content.Depth, o.Content.Written = cleaner.Whole, o.Volume.Written
}

func onlySampled(o *Observation) { o.Record.Erased = false }

func counted(boot string, sectors int64) fact {
	return func(o *Observation) { o.Volume.Written = discovery.Written{Boot: boot, Sectors: sectors} }
}

func unzeroedPool(o *Observation) {
	o.Content.Failure = Failure{Error: "dm-3 is thin", UnzeroedPool: true, RetryAt: o.Now.Add(time.Second)}
}

const toCheck = "contents to be checked"

func init() {
	takesAnHour := func(o *Observation) { o.Volume.ReadTime = ReadTime{Own: time.Hour, Capped: 5 * time.Hour} }
	unconfirmed := func(o *Observation) { o.Record.Usage = usage.New(); showing(marks.HoldsData)(o) }
	back := func(o *Observation) { o.Volume = observe().Volume }
	weak := func(o *Observation) { o.Volume.Identity.Disk.Weak = true }
	withoutPVCases = append(withoutPVCases,
		when("new, with a blank sample", stranger, takesAnHour, checkedAs(true)).then("new volume", Publish, marks.HoldsData).saying("in full, which takes about 60m"),
		when("the same in a class that samples", stranger, firstCheck(config.Sample), checkedAs(true)).then("new volume", Publish),
		when("the same on an instance store", stranger, instanceStore, checkedAs(true)).then("new volume", Publish),
		when("an instance store, where the class says Full", stranger, instanceStore, firstCheck(config.Full), checkedAs(true)).then("new volume", Publish, marks.HoldsData),
		when("new, in a pool that does not zero", stranger, unzeroedPool).then("new volume", Publish, marks.UnzeroedPool, marks.HoldsData).saying("lvchange -Zy"),
	)
	withPVCases = append(withPVCases,
		when("its sample is blank", unconfirmed, checkedAs(true)).then(toCheck, Inspect, marks.HoldsData),
		when("it holds data, and the class wipes that", unconfirmed, existingData(config.Wipe), checkedAs(false)).then("existingData: Wipe", Intend, marks.HoldsData),
		when("the same, with a layout's label", unconfirmed, existingData(config.Wipe), checkedAs(false), func(o *Observation) { o.Content.Prepared = true }).
			then("tainted", Keep, marks.HoldsData),
		when("every byte is blank", unconfirmed, readInFull).then("offered", Keep),
		when("written to during its read", unconfirmed, counted("first", 0), readInFull, counted("first", 8)).then(toCheck, Inspect, marks.HoldsData),
		when("adopted", fromUpstream, takesAnHour).then(toCheck, Inspect, marks.HoldsData).saying("about 5h"),
		when("adopted on an instance store, with a blank sample", fromUpstream, instanceStore, checkedAs(true)).then(toCheck, Inspect, marks.HoldsData),
		when("adopted in a class that samples", fromUpstream, firstCheck(config.Sample), checkedAs(true)).then(toCheck, Inspect, marks.HoldsData),
		when("offered on a sample", onlySampled).then(toCheck, Inspect, marks.HoldsData),
		when("the same in a class that samples", onlySampled, firstCheck(config.Sample)).then("offered", Keep).saying("a sample of it is blank"),
		when("written to while offered", counted("first", 8), seen, counted("first", 16)).then(toCheck, Inspect, marks.HoldsData),
		when("the same in a class that samples", firstCheck(config.Sample), counted("first", 8), seen, counted("first", 16), checkedAs(true)).then(toCheck, Inspect, marks.HoldsData),
		when("away, and back after a reboot", counted("first", 0), seen, justPulled, seen, back, counted("second", 0), checkedAs(true)).
			then(toCheck, Inspect, marks.DiskMissing, marks.HoldsData),
		when("plugged in again unseen", counted("first", 0), seen, func(o *Observation) { o.Volume.Written.DiskSeq++ }).then(toCheck, Inspect, marks.HoldsData),
		when("rebooted", counted("first", 8), seen, counted("second", 0)).then("offered", Keep),
		when("rebooted, and written to before the agent started", counted("first", 8), seen, counted("second", 8)).then(toCheck, Inspect, marks.HoldsData),
		when("rebooted, with no identifier of its own", weak, counted("first", 8), seen, counted("second", 0)).then(toCheck, Inspect, marks.HoldsData),
		when("offered in a pool that does not zero", func(o *Observation) { o.Sampled = false }, unzeroedPool).then(toCheck, Keep, marks.UnzeroedPool),
	)
}
