package decide

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

func init() {
	withholding := func(o *Observation) { o.Class.DegradedDisks = config.Withhold }
	slow := func(o *Observation) {
		o.Verdict.State, o.Verdict.Reasons = health.Degraded, []health.Reason{{Text: "it is slow"}}
	}
	reserved := func(o *Observation) { o.PV.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "ns", Name: "db"} }
	shown := showing(marks.DiskDegraded)
	withoutPVCases = append(withoutPVCases,
		when("new and withheld: sampled all the same", stranger, withholding, slow).then("contents unknown", Inspect, marks.HoldsData),
		when("new, withheld and clean", stranger, withholding, slow, readInFull).then("new volume", Publish, marks.DiskDegraded),
	)
	withPVCases = append(withPVCases,
		when("sound, in a class that withholds", withholding).then("offered", Keep),
		when("withheld", withholding, slow).then("tainted", Keep, marks.DiskDegraded).saying("it is slow"),
		when("withheld, and not read again and again", withholding, slow, shown).then("tainted", Keep, marks.DiskDegraded),
		when("no longer withheld: checked first", withholding, shown).then("contents to be checked", Inspect, marks.DiskDegraded),
		when("no longer withheld, and clean", withholding, shown, checkedAs(true)).then("offered", Keep),
		when("withheld, but reserved by an admin", withholding, slow, reserved).then("offered", Keep),
		when("withheld, but bound", withholding, slow, bound).then("bound", Keep),
	)
}
